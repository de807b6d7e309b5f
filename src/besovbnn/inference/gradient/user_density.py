"""The MCMC samplers on a log-density that the user provides."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from besovbnn.inference.dense import SAMPLERS
from besovbnn.inference.driver import Driver
from besovbnn.inference.gradient.batch import ChainBatch
from besovbnn.inference.gradient.chain import DenseChain
from besovbnn.inference.gradient.config import MAX_STEPS, MAX_STORED_VALUES, DenseConfig
from besovbnn.inference.plan import Statistics, stack_draws
from besovbnn.inference.progress import report_progress
from besovbnn.likelihood.dense.callback import bind_callback, create_placeholder_density
from besovbnn.likelihood.dense.density import DataRows
from besovbnn.likelihood.dense.latent import LatentPrior
from besovbnn.numerics.arrays import Array
from besovbnn.validation import validate_choice, validate_finite, validate_integer

DEFAULT_STEPS = 20  # per iteration; HMC and NUTS choose their own number, up to MAX_STEPS


class Draws(NamedTuple):
    """`position`, of shape (chain, draw, coordinate), and `stats`, each of shape (chain, draw)."""

    position: Array
    stats: Statistics


def sample_density(
    function: Callable[[Array], tuple[float, ArrayLike]],
    start: ArrayLike,
    method: str = "nuts",
    draws: int = 1000,
    seed: int = 0,
    **options: float,
) -> Draws:
    """Run one chain on an unnormalised log-density.

    Parameters
    ----------
    function : callable
        Maps a position, of shape (coordinate,), to the log-density and its gradient.
    start : array of shape (coordinate,)
    method : {"nuts", "hmc", "metropolis", "gibbs", "sgld", "sghmc", "sgnht"}
        "gibbs" makes a Metropolis update of each coordinate in turn.
    draws, seed : int
    **options
        The options of `method`, as in `fit`.

    Returns
    -------
    Draws
        `position`, of shape (1, draw, coordinate), and `stats`: "log_density", "acceptance",
        "divergences" and "step_size", each of shape (1, draw).

    Raises
    ------
    ValueError
        If an argument is invalid, or the log-density or its gradient is not finite at `start`.
    """
    config = DenseConfig.from_options(validate_choice("method", method, SAMPLERS), options)
    position = validate_finite("start", start).flatten()
    size = validate_integer("the length of start", len(position))
    draws = validate_integer("draws", draws, 1, MAX_STORED_VALUES // size)
    rng = np.random.default_rng(validate_integer("seed", seed, 0))

    def compute_error_and_gradient(point: Array, rows: DataRows) -> tuple[float, Array]:
        """Express the log-density as -(squared error) / 2, under a flat prior."""
        log_density, gradient = function(point.copy())
        return -2 * log_density, np.reshape(gradient, size)

    one_row = DataRows.create(np.zeros((1, 1)), np.zeros(1))
    error, gradient = compute_error_and_gradient(position, one_row)
    needs_gradient = method not in ("metropolis", "gibbs")
    if not np.isfinite(error) or (needs_gradient and not np.isfinite(gradient).all()):
        raise ValueError(
            f"the log-density or its gradient is not finite at the start, {position}: "
            "choose a start inside the support"
        )
    step_count = config.steps or (MAX_STEPS if method in ("nuts", "hmc") else DEFAULT_STEPS)
    placeholder = create_placeholder_density(size, LatentPrior.create_flat(), one_row, 1)
    with bind_callback(placeholder, compute_error_and_gradient) as density:
        sampler = SAMPLERS[method](DenseChain(rng, density, position), config, step_count)
        driver = Driver([ChainBatch([sampler])])
        with report_progress(True, driver.get_status):
            driver.warm_up()
            stats = stack_draws(driver.sample(draws))
    del stats["precision"]
    stats["log_density"] = -stats.pop("squared_error") / 2
    return Draws(stats.pop("position"), stats)
