"""The result of a fit."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from besovbnn.inference.diagnostics import Diagnostics
from besovbnn.inference.export import build_data_tree, generate_default_points
from besovbnn.inference.network_draws import NetworkDraws
from besovbnn.inference.predictive import Predictive
from besovbnn.inference.registry import METHODS, Prior
from besovbnn.inference.serialisation import read_posterior_fields, write_posterior
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.bands import Bands, compute_bands
from besovbnn.validation import (
    validate_data,
    validate_integer,
    validate_points,
    validate_probability,
)

if TYPE_CHECKING:
    from xarray import DataTree

MAX_PREDICTED_VALUES = 2**30  # in one result of `predict`: 8 GiB


@dataclass(frozen=True)
class Posterior:
    """Draws of the regression function f.

    Every method that takes `x` accepts shape (point, d), or (point,) if d = 1, and raises
    ValueError if it has another shape or is not finite.

    Attributes
    ----------
    networks : NetworkDraws
        One network per draw, chain after chain.
    stats : dict of arrays of shape (chain, draw, ...)
        "log_likelihood", and depending on the method "used_units", "complexity", "noise_sd", ...
    diagnostics : Diagnostics
    prior, noise_sd, method, device
        As in `fit`. If `noise_sd` is None, its draws are in `stats`. The exact sampler's chains
        run on the CPU, so its `device` is only the one selected for evaluating the draws.
    run : dict
        The seed, and the thinning and run length that the sampler chose.
    x_observed, y_observed : arrays of shape (n, d) and (n,)
        The data. They are None in a posterior loaded from format version 1.
    """

    networks: NetworkDraws = field(repr=False)
    stats: dict[str, NDArray[Any]] = field(repr=False)
    diagnostics: Diagnostics
    prior: Prior
    noise_sd: float | None
    method: str
    device: str
    run: dict[str, int]
    x_observed: Array | None = field(default=None, repr=False)
    y_observed: Array | None = field(default=None, repr=False)

    @property
    def exact(self) -> bool:
        """Whether the draws come from MCMC on the exact posterior of a sparse prior."""
        return self.method == "exact"

    @property
    def accuracy(self) -> str:
        """How the draws relate to the posterior: exact, exact in the limit, or approximate."""
        return METHODS[self.method].accuracy

    def _validate_points(self, x: ArrayLike) -> Array:
        return validate_points("x", x, self.networks.dim)

    def _split_chains(self, values: Array) -> Array:
        return values.reshape(*self.stats["log_likelihood"].shape, *values.shape[1:])

    def predict(self, x: ArrayLike) -> Array:
        """Evaluate every draw of f at the points `x`.

        Returns
        -------
        array of shape (chain, draw, point)

        Raises
        ------
        ValueError
            If the result would have more than 2^30 values.
        """
        x = self._validate_points(x)
        value_count = len(self.networks) * len(x)
        validate_integer("chains x draws x points", value_count, 0, MAX_PREDICTED_VALUES)
        return self._split_chains(self.networks.predict(x))

    def mean(self, x: ArrayLike) -> Array:
        """Compute the posterior mean of f at the points `x`, without holding the draws.

        Returns
        -------
        array of shape (point,)
        """
        return self.networks.compute_mean(self._validate_points(x))

    def distance(self, x: ArrayLike, values: ArrayLike) -> Array:
        """Compute each draw's root mean square distance from a function, over the points `x`.

        Parameters
        ----------
        values : array of shape (point,)
            That function at `x`.

        Returns
        -------
        array of shape (chain, draw)
        """
        x, values = validate_data(self._validate_points(x), values)
        return self._split_chains(self.networks.compute_distances(x, values))

    def sup_norm(self, x: ArrayLike) -> Array:
        """Compute each draw's max |f|: over the range of `x` in d = 1, and at `x` otherwise.

        Returns
        -------
        array of shape (chain, draw)
        """
        return self._split_chains(self.networks.compute_sup_norms(self._validate_points(x)))

    def compute_bands(self, x: ArrayLike, level: float = 0.95) -> Bands:
        """Estimate the pointwise and the simultaneous credible band of f at the points `x`.

        Parameters
        ----------
        level : float
            The posterior probability of each, in (0, 1).

        Returns
        -------
        Bands
            `low`, `high`, `simultaneous_low` and `simultaneous_high`, each of shape (point,).
        """
        level = validate_probability("level", level)
        return compute_bands(self.predict(x).reshape(len(self.networks), -1), level)

    def predictive(self, x: ArrayLike) -> Predictive:
        """Build the distribution of a new y at the points `x`.

        Returns
        -------
        Predictive
            It pools the chains, and gives intervals and scores.
        """
        count = len(self.networks)
        noise_sd = self.stats["noise_sd"] if self.noise_sd is None else [self.noise_sd] * count
        return Predictive(self.predict(x).reshape(count, -1), np.reshape(noise_sd, (count, 1)))

    def to_arviz(self, x: ArrayLike | None = None) -> DataTree:
        """Export the draws to ArviZ.

        Parameters
        ----------
        x : array of shape (point, d), optional
            Where f is evaluated. By default, 100 Halton points in the unit cube.

        Returns
        -------
        xarray.DataTree
            `posterior` has f, the noise sd and N, and `sample_stats` the other statistics.
            `log_likelihood` has one value per draw and fitted row, whatever `x` is. That group is
            absent if it would exceed 2^26 values, or if the posterior has no data.
        """
        x = generate_default_points(self.networks.dim) if x is None else self._validate_points(x)
        return build_data_tree(self, x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the posterior, with its data, to a file that `load` reads.

        Parameters
        ----------
        path : path
            No suffix is added. An existing file is replaced only once the new one is complete.
        """
        write_posterior(self, Path(path))


def load(path: str | os.PathLike[str]) -> Posterior:
    """Read a posterior, without running anything in the file.

    Parameters
    ----------
    path : path
        A file that `Posterior.save` wrote, in this or any earlier release.

    Returns
    -------
    Posterior

    Raises
    ------
    ValueError
        If the file is damaged, or has a later format version.
    """
    return Posterior(**read_posterior_fields(Path(path)))
