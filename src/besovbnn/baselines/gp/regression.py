"""The fitted Gaussian process, and the search for its hyperparameters."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from besovbnn.baselines.gp.cholesky import POLYNOMIALS, CholeskySolver
from besovbnn.baselines.gp.solver import MaternKernel, Solver
from besovbnn.baselines.gp.state_space import StateSpaceSolver
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.bands import Bands, compute_bands
from besovbnn.theory.spaces import MAX_DIM
from besovbnn.validation import (
    validate_data,
    validate_finite,
    validate_integer,
    validate_points,
    validate_positive,
    validate_probability,
    validate_scale,
)

MAX_DRAWN_VALUES = 2**27  # in one result: 1 GiB
# Beyond it, rounding errors in the prior variance are not negligible beside the noise variance.
MAX_SIGNAL_TO_NOISE = 1e5
AMPLITUDE_RANGE = (1e-3, 1e3)  # relative to the root mean square of y
LENGTH_SCALE_RANGE = (1e-6, 1e3)  # relative to the range of x
INITIAL_LENGTH_SCALES = (4.0, 1.0, 0.25, 0.06, 0.015)  # likewise


def get_max_row_count(dim: int) -> int:
    """Return the largest n that `fit_gaussian_process` accepts in `dim` dimensions."""
    return 2**22 if dim == 1 else 2**12


def validate_nu(name: str, value: object) -> float:
    """Return `value` if it is a supported Matern order."""
    if (nu := validate_positive(name, value)) not in POLYNOMIALS:
        raise ValueError(f"{name} must be 0.5, 1.5 or 2.5, not {value}")
    return nu


@dataclass(frozen=True, eq=False)
class GaussianProcessFit:
    """The posterior of f that `fit_gaussian_process` returns.

    Every method accepts `x_new` of shape (point, d), or (point,) if d = 1, and raises ValueError
    if it has another shape or is not finite.

    Attributes
    ----------
    kernel : MaternKernel
        The hyperparameters `nu`, `amplitude` and `length_scale`, which has shape (d,).
    log_evidence : float
        Their log marginal likelihood.
    """

    kernel: MaternKernel
    log_evidence: float
    solver: Solver = field(repr=False)

    def _validate_points(self, x_new: ArrayLike) -> Array:
        return validate_points("x_new", x_new, len(self.kernel.length_scale))

    def predict(self, x_new: ArrayLike) -> Array:
        """Compute the posterior mean of f at `x_new`.

        Returns
        -------
        ndarray, shape (point,)
        """
        return self.solver.compute_mean(self.kernel, self._validate_points(x_new))

    def predict_sd(self, x_new: ArrayLike) -> Array:
        """Compute the posterior sd of f at `x_new`, which excludes the noise.

        Returns
        -------
        ndarray, shape (point,)
        """
        variance = self.solver.compute_variance(self.kernel, self._validate_points(x_new))
        return np.sqrt(np.maximum(variance, 0))

    def draw_values(self, x_new: ArrayLike, draws: int = 1000, seed: int = 0) -> Array:
        """Draw f at `x_new` jointly from the posterior. For d > 1, `x_new` has at most 8192 rows.

        Parameters
        ----------
        draws : int
            The number of independent draws. The result has at most 2^27 values.
        seed : int

        Returns
        -------
        ndarray, shape (draw, point)
        """
        points, draws = self._validate_points(x_new), validate_integer("draws", draws)
        validate_integer("draws x points", draws * len(points), 1, MAX_DRAWN_VALUES)
        rng = np.random.default_rng(validate_integer("seed", seed, 0))
        iterator = self.solver.iterate_draws(self.kernel, points, rng)
        return np.array(list(itertools.islice(iterator, draws)))

    def compute_bands(
        self, x_new: ArrayLike, level: float = 0.95, draws: int = 1000, seed: int = 0
    ) -> Bands:
        """Estimate the pointwise and the simultaneous credible band of f at `x_new`.

        Parameters
        ----------
        level : float
            The posterior probability of each, in (0, 1).
        draws, seed : int
            As for `draw_values`.

        Returns
        -------
        Bands
        """
        level = validate_probability("level", level)
        return compute_bands(self.draw_values(x_new, draws, seed), level)


def fit_gaussian_process(
    x: ArrayLike,
    y: ArrayLike,
    noise_sd: float,
    *,
    nu: float | None = None,
    amplitude: float | None = None,
    length_scale: ArrayLike | None = None,
) -> GaussianProcessFit:
    """Compute the posterior of f under a Gaussian process prior with mean 0 and a Matern kernel.

    Each hyperparameter that is not given maximises the marginal likelihood.

    Parameters
    ----------
    x : array_like, shape (n,) or (n, d)
        Design points, in any units. n is at most 2^22 in d = 1, and 4096 otherwise.
    y : array_like, shape (n,) or (n, 1)
    noise_sd : float
        At least 1e-5 times the root mean square of y, and 1e-5 times `amplitude`.
    nu : {0.5, 1.5, 2.5}, optional
        The order of the kernel, which is the smoothness of the prior's draws.
    amplitude : float, optional
        The prior sd of f.
    length_scale : float or array_like of shape (d,), optional
        In the units of x. The search gives each axis its own.

    Returns
    -------
    GaussianProcessFit

    Raises
    ------
    ValueError
        If an argument is invalid, or n exceeds the limit for d dimensions.
    """
    x, y = validate_data(x, y)
    dim = validate_integer("the number of columns of x", x.shape[1], 1, MAX_DIM)
    validate_integer(f"n for a Gaussian process in d = {dim}", len(x), 2, get_max_row_count(dim))
    noise_sd = validate_scale("noise_sd", noise_sd)
    orders = list(POLYNOMIALS) if nu is None else [validate_nu("nu", nu)]
    y_scale = max(float(np.sqrt(np.mean(y**2))), noise_sd)
    span = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1.0)

    # One row each for the amplitude and the length scales. A given value has equal bounds.
    bounds = np.vstack([np.multiply(y_scale, AMPLITUDE_RANGE), np.outer(span, LENGTH_SCALE_RANGE)])
    bounds[0, 1] = min(bounds[0, 1], MAX_SIGNAL_TO_NOISE * noise_sd)
    if amplitude is not None:
        bounds[0] = validate_scale("amplitude", amplitude)
    if (signal := max(y_scale, bounds[0, 1])) > MAX_SIGNAL_TO_NOISE * noise_sd:
        raise ValueError(
            f"noise_sd is {noise_sd:g}, below {1 / MAX_SIGNAL_TO_NOISE:g} times the scale of y or "
            f"the amplitude, {signal:g}"
        )
    if length_scale is not None:
        lengths = validate_finite("length_scale", length_scale)
        if lengths.shape not in [(), (1,), (dim,)]:
            raise ValueError(f"length_scale must be one number or {dim}, not shape {lengths.shape}")
        bounds[1:] = [[validate_scale("length_scale", length)] for length in lengths.flat]

    solver = (StateSpaceSolver if dim == 1 else CholeskySolver)(x.copy(), y.copy(), noise_sd)
    starts = np.array([[y_scale, *(factor * span)] for factor in INITIAL_LENGTH_SCALES])
    starts = np.unique(np.clip(starts, *bounds.T), axis=0)
    fits = (_maximise_evidence(solver, order, starts, bounds) for order in orders)
    return max(fits, key=lambda fit: fit.log_evidence)


def _maximise_evidence(
    solver: Solver, nu: float, starts: Array, bounds: Array
) -> GaussianProcessFit:
    """Run L-BFGS from the best row of `starts`: an amplitude and then the length scales."""

    def create_kernel(parameters: Array) -> MaternKernel:
        return MaternKernel(nu, float(parameters[0]), parameters[1:])

    values = [solver.compute_log_evidence(create_kernel(start)) for start in starts]
    start, is_free = starts[np.argmax(values)], bounds[:, 0] < bounds[:, 1]
    if not is_free.any():
        return GaussianProcessFit(create_kernel(start), max(values), solver)

    def update_kernel(log_parameters: Array) -> MaternKernel:
        parameters = start.copy()
        parameters[is_free] = np.exp(log_parameters)
        return create_kernel(parameters)

    def compute_loss(log_parameters: Array) -> tuple[float, Array]:
        value, gradient = solver.compute_log_evidence_and_gradient(update_kernel(log_parameters))
        return -value, -gradient[is_free]

    # A gradient of 0.01 leaves a gain far below 0.01 nats, except on a nearly flat ridge.
    log_start, log_bounds = np.log(start[is_free]), np.log(bounds[is_free])
    options = {"gtol": 1e-2}
    result = minimize(compute_loss, log_start, jac=True, bounds=log_bounds, options=options)
    kernel = update_kernel(result.x)
    return GaussianProcessFit(kernel, solver.compute_log_evidence(kernel), solver)
