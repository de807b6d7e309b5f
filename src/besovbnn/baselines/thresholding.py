"""Wavelet thresholding, the non-linear estimator that is minimax up to a logarithm for every p."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pywt
from numpy.typing import ArrayLike
from scipy.interpolate import RegularGridInterpolator

from besovbnn.baselines.binning import bin_sample
from besovbnn.numerics.arrays import Array
from besovbnn.targets.wavelet import get_orthogonal_wavelet
from besovbnn.validation import (
    validate_choice,
    validate_data,
    validate_integer,
    validate_points,
    validate_scale,
)

MAX_DIM = 3
PYWT_MODES = {"reflect": "symmetric", "periodic": "periodization"}


@dataclass(frozen=True, eq=False)
class WaveletFit:
    """The estimate that `wavelet_threshold` returns.

    Attributes
    ----------
    axes : tuple of d arrays
        The coordinates of the grid along each axis, in the units of x.
    values : ndarray, shape (len(axes[0]), ..., len(axes[d - 1]))
        The estimate at the grid points.
    """

    axes: tuple[Array, ...]
    values: Array

    def predict(self, x_new: ArrayLike) -> Array:
        """Interpolate `values` linearly, with constant extrapolation outside the grid.

        Parameters
        ----------
        x_new : array_like, shape (m,) or (m, d)

        Returns
        -------
        ndarray, shape (m,)

        Raises
        ------
        ValueError
            If `x_new` is not finite or does not have d columns.
        """
        points = validate_points("x_new", x_new, len(self.axes))
        points = np.clip(points, [axis[0] for axis in self.axes], [axis[-1] for axis in self.axes])
        return RegularGridInterpolator(self.axes, self.values)(points)


def wavelet_threshold(
    x: ArrayLike,
    y: ArrayLike,
    noise_sd: float,
    *,
    rule: str = "hard",
    wavelet: str = "sym8",
    coarse_level: int = 2,
    boundary: str = "reflect",
) -> WaveletFit:
    """Threshold each detail coefficient at its sd times sqrt(2 log(number of grid cells)).

    A regular grid of any shape is transformed at its full resolution. Any other design is averaged
    in the cells of the finest dyadic grid that it fills. With `rule="soft"` and
    `boundary="periodic"` on a regular grid, this is VisuShrink (Donoho and Johnstone 1994).

    Parameters
    ----------
    x : array_like, shape (n,) or (n, d)
        Design points in any order, with d <= 3. Points may be replicated.
    y : array_like, shape (n,) or (n, 1)
        Responses.
    noise_sd : float
        Standard deviation of the noise in y.
    rule : {"hard", "soft"}
        Whether coefficients above the threshold are unchanged or shrunk by it.
    wavelet : str
        Name of an orthogonal wavelet in PyWavelets.
    coarse_level : int
        Levels below this one are not thresholded. Level j has about 2^j coefficients per axis.
    boundary : {"reflect", "periodic"}
        How the data are extended beyond the grid.

    Returns
    -------
    WaveletFit

    Raises
    ------
    ValueError
        If an argument is invalid, a column of x is constant, or x has large gaps.
    """
    x, y = validate_data(x, y)
    validate_integer("the number of columns for wavelet thresholding", x.shape[1], 1, MAX_DIM)
    noise_sd = validate_scale("noise_sd", noise_sd)
    validate_choice("rule", rule, ["hard", "soft"])
    validate_integer("coarse_level", coarse_level, 0)
    mode = PYWT_MODES[validate_choice("boundary", boundary, PYWT_MODES)]
    basis = get_orthogonal_wavelet(wavelet)
    coordinates, values, variances = bin_sample(x, y)

    # Squared filters propagate the cell variances to each level. The result is exact for equal
    # cell counts and on the finest level, and a local average otherwise.
    squared_basis = pywt.Wavelet("squared", np.square(basis.filter_bank))
    threshold = noise_sd * math.sqrt(2 * math.log(values.size))
    level_counts = [round(math.log2(length)) for length in values.shape]
    levels = []
    for level in reversed(range(coarse_level, max(level_counts))):
        # A short axis has no coefficients on the finest levels of a longer one.
        axes = [axis for axis, count in enumerate(level_counts) if count > level]
        bands = pywt.dwtn(values, basis, mode, axes)
        band_variances = pywt.dwtn(variances, squared_basis, mode, axes)
        levels.append((values.shape, axes, bands))
        values, variances = bands.pop("a" * len(axes)), band_variances["a" * len(axes)]
        for key, band in bands.items():
            excess = np.maximum(np.abs(band) - threshold * np.sqrt(band_variances[key]), 0)
            bands[key] = np.sign(band) * excess if rule == "soft" else band * (excess > 0)
    for shape, axes, bands in reversed(levels):
        padded = pywt.idwtn({"a" * len(axes): values, **bands}, basis, mode, axes)
        values = padded[tuple(map(slice, shape))]
    return WaveletFit(coordinates, values)
