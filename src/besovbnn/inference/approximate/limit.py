"""One layer under dropout, in closed form. theory/methods.md derives the formulas."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from besovbnn.numerics.arrays import Array
from besovbnn.validation import (
    validate_data,
    validate_finite,
    validate_integer,
    validate_points,
    validate_positive,
)

BERRY_ESSEEN = 0.56  # Shevtsova's constant for independent terms
MAX_VALUES = 2**27  # in one result: 1 GiB
MAX_MASK_VALUES = 2**22  # held at once


class DropoutLayer:
    """f(x) = N^(-1/2) sum_i m_i w_i phi_i(x), with independent Bernoulli masks m_i.

    Unless stated otherwise, results have shape (point,).

    Parameters
    ----------
    weights : array of shape (N,)
    features : array of shape (point, N)
        phi at the points of interest.
    keep : float
        p, the probability that a mask is 1.

    Raises
    ------
    ValueError
        If the shapes do not match, or `keep` is not strictly between 0 and 1.
    """

    def __init__(self, weights: ArrayLike, features: ArrayLike, keep: float) -> None:
        self.weights, self.keep = (
            validate_finite("weights", weights),
            validate_positive("keep", keep),
        )
        if self.weights.ndim != 1:
            raise ValueError(f"weights must have shape (N,), not {self.weights.shape}")
        if self.keep >= 1:
            raise ValueError(f"keep must be below 1, not {keep}")
        width = len(self.weights)
        self.terms = validate_points("features", features, width) * self.weights / math.sqrt(width)

    @property
    def mean(self) -> Array:
        """p N^(-1/2) sum_i w_i phi_i(x), where p is `keep`."""
        return self.keep * self.terms.sum(axis=1)

    @property
    def sd(self) -> Array:
        """The square root of the diagonal of `covariance`."""
        return math.sqrt(self.keep * (1 - self.keep)) * np.linalg.norm(self.terms, axis=1)

    @property
    def covariance(self) -> Array:
        """(p (1 - p) / N) sum_i w_i^2 phi_i(x) phi_i(x'), of shape (point, point)."""
        validate_integer("points x points", len(self.terms) ** 2, 0, MAX_VALUES)
        return self.keep * (1 - self.keep) * self.terms @ self.terms.T

    def draw(self, draws: int, seed: int = 0) -> Array:
        """Draw f under `draws` independent masks. The result has shape (draw, point)."""
        draws = validate_integer("draws", draws, 1, MAX_VALUES // max(len(self.terms), 1))
        rng, width = np.random.default_rng(validate_integer("seed", seed, 0)), len(self.weights)
        counts = np.diff([*range(0, draws, max(MAX_MASK_VALUES // width, 1)), draws])
        return np.concatenate([(rng.random((k, width)) < self.keep) @ self.terms.T for k in counts])

    def objective(self, y: ArrayLike, noise_sd: float, prior_sd: float) -> float:
        """Compute the training loss E |y - f|^2 / (2 noise_sd^2) + p |w|^2 / (2 prior_sd^2).

        `y` has shape (point,). Raises ValueError unless both sds are positive.
        """
        mean, y = validate_data(self.mean, y)
        error = np.sum((y - mean[:, 0]) ** 2 + self.sd**2)
        decay = self.keep * np.sum(self.weights**2) / validate_positive("prior_sd", prior_sd) ** 2
        return float(error / validate_positive("noise_sd", noise_sd) ** 2 + decay) / 2

    def _compute_moment(self, power: int, threshold: float = 0.0) -> Array:
        """Compute sum_i E[|X_i|^power; |X_i| > threshold], for the centred terms X_i of f / sd."""
        sizes = np.abs(self.terms) / np.where(self.sd > 0, self.sd, np.nan)[:, None]
        outcomes = (self.keep, (1 - self.keep) * sizes), (1 - self.keep, self.keep * sizes)
        return np.sum([p * size**power * (size > threshold) for p, size in outcomes], axis=(0, 2))

    def lindeberg(self, threshold: float = 0.25) -> Array:
        """Compute the fraction of the variance from terms larger than `threshold` sds.

        It is NaN where f is constant. The Lindeberg condition is that this tends to 0 with N,
        at every threshold.
        """
        return self._compute_moment(2, validate_positive("threshold", threshold))

    @property
    def normal_bound(self) -> Array:
        """Berry and Esseen's bound on the Kolmogorov distance from f(x) to its normal limit."""
        return BERRY_ESSEEN * self._compute_moment(3)
