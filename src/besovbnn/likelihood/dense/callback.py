"""A Python function in place of the network of a `LogDensity`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from besovbnn.likelihood.dense.density import DataRows, LogDensity
from besovbnn.likelihood.dense.latent import LatentPrior
from besovbnn.networks.dense import DenseShape
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.native import export_callback


@contextlib.contextmanager
def bind_callback(
    density: LogDensity, compute_error: Callable[[Array, DataRows], tuple[float, Array]]
) -> Iterator[LogDensity]:
    """Yield a copy of `density` that calls `compute_error(weights, rows)`.

    That function returns the squared error and minus half its gradient. Its first exception makes
    every later squared error NaN, and is raised when the context exits.
    """

    def handle_call(rows: DataRows) -> None:
        density.output_buffer[0], density.output_buffer[1:] = compute_error(density.weights, rows)

    with (
        export_callback(partial(handle_call, density.data), 0) as data_address,
        export_callback(partial(handle_call, density.batch), 0) as batch_address,
    ):
        yield density._replace(
            data=density.data._replace(callback_address=data_address),
            batch=density.batch._replace(callback_address=batch_address),
        )


def create_placeholder_density(
    size: int, prior: LatentPrior, data: DataRows, batch_size: int
) -> LogDensity:
    """Return a density of `size` coordinates without a network, for `bind_callback`."""
    density = LogDensity.create(DenseShape(data.x.shape[1] - 1, 1, 1), prior, data, batch_size)
    return density._replace(
        weights=np.zeros(size), weight_derivatives=np.ones(size), output_buffer=np.zeros(1 + size)
    )
