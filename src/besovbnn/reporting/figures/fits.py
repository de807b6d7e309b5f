"""Fits beside the true function: credible bands in d = 1, and heat maps in d >= 2."""

from __future__ import annotations

import math

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

from besovbnn.encoding import Record
from besovbnn.numerics.arrays import Array
from besovbnn.reporting.figures import elements, style
from besovbnn.reporting.selection import Selection
from besovbnn.studies.summaries import compute_midpoints

PLOT_DATA_KEY = "picture"  # where a cell's record stores its fit on a grid


def draw_fits(selection: Selection, width: str | float, target: str) -> Figure:
    """Draw the fits to the first data set of `target`. At least one must have succeeded."""
    records = selection.find_records(target, PLOT_DATA_KEY)
    methods = [name for name in selection.methods if any(key[0] == name for key in records)]
    inches = style.parse_width(width)
    if selection.results.manifest["targets"][target]["dim"] == 1:
        return _draw_credible_bands(selection, inches, methods, records)
    n = max(n for _, n in records)
    return _draw_heat_maps(selection, inches, [records[m, n] for m in methods if (m, n) in records])


def describe_fits(selection: Selection, target: str) -> str:
    """Return the caption of `draw_fits`."""
    dim = selection.results.manifest["targets"][target]["dim"]
    return style.join_sentences(
        [
            f"Fits to the first data set of {selection.describe_target(target)}.",
            "Black: the truth. Colour: the estimate, or the posterior mean with its pointwise 95% "
            "credible band."
            if dim == 1
            else "Point estimates or posterior means, and their errors, each on a common scale.",
            "The other coordinates are held at 0.5." * (dim > 2),
        ]
    )


def _draw_credible_bands(
    selection: Selection, width: float, methods: list[str], records: dict[tuple[str, int], Record]
) -> Figure:
    """Draw one row per method, and one column for each sample size that fits in `width`."""
    sizes = selection.sizes[-max(1, int(width / 1.6)) :]
    row_height = min(0.62 * width / len(sizes), 2.0) + 0.1
    figure = Figure(figsize=(width, row_height * len(methods) + 0.3), layout="constrained")
    grid = figure.subplots(len(methods), len(sizes), sharex=True, sharey=True, squeeze=False)
    for row, method in zip(grid, methods, strict=True):
        color = elements.get_method_style(selection, method)["color"]
        row[0].set_ylabel("$f(x)$")
        for axes, n in zip(row, sizes, strict=True):
            if (method, n) not in records:
                size = elements.format_sample_size(n)
                name = elements.format_method_label(selection, method)
                axes.set_title(f"{name}, $n={size}$ (failed)")
                continue
            curves = records[method, n][PLOT_DATA_KEY]
            x = compute_midpoints(len(curves["truth"]))
            axes.plot(x, curves["truth"], color="black", lw=0.5)
            if "low" in curves:
                axes.fill_between(x, curves["low"], curves["high"], color=color, alpha=0.3, lw=0)
            axes.plot(x, curves["mean"], color=color, lw=0.8)
            axes.set(title=elements.format_cell_title(selection, records[method, n]), xlim=(0, 1))
    for axes in grid[-1]:
        axes.set_xlabel("$x$")
    # Clip the shared y axis: outside the range of the data, a band can be very wide.
    truth = next(iter(records.values()))[PLOT_DATA_KEY]["truth"]
    if margin := np.ptp(truth) / 2:
        y_min, y_max = axes.get_ylim()
        axes.set_ylim(max(y_min, min(truth) - margin), min(y_max, max(truth) + margin))
    return figure


def _get_surface(record: Record, key: str) -> Array:
    """Return the flattened plot data `key` of `record` as a square array."""
    values = np.array(record[PLOT_DATA_KEY][key])
    return values.reshape(math.isqrt(len(values)), -1)


def _draw_heat_maps(selection: Selection, width: float, records: list[Record]) -> Figure:
    """Draw each fitted surface above its error, or beside it if the figure is too narrow."""
    truth = _get_surface(records[0], "truth")
    surfaces = [truth, *(_get_surface(record, "mean") for record in records)]
    is_wide = width / len(surfaces) >= 1.15
    shape = (2, len(surfaces)) if is_wide else (len(surfaces), 2)
    panel_size = min((width - 0.9) / shape[1], 2.2)
    figure = Figure(figsize=(width, shape[0] * (panel_size + 0.25) + 0.6), layout="constrained")
    grid = figure.subplots(*shape, sharex=True, sharey=True)
    fit_axes, error_axes = grid if is_wide else grid.T
    x_label, y_label = (f"$x_{{{axis + 1}}}$" for axis in records[0][PLOT_DATA_KEY]["axes"])
    for axes in grid.flat:
        axes.set(xticks=[0, 1], yticks=[0, 1], xlabel=x_label, ylabel=y_label)
        axes.xaxis.labelpad = axes.yaxis.labelpad = -6
        axes.tick_params(labelleft=True, labelbottom=True, pad=1.5)
        axes.spines[:].set_visible(True)
    error_axes[0].set_axis_off()

    limit = float(np.abs(np.array(surfaces) - truth).max()) or 1.0
    geometry = {"origin": "lower", "extent": (0, 1, 0, 1), "interpolation": "none"}
    fit_colors = {"cmap": "viridis", "vmin": np.min(surfaces), "vmax": np.max(surfaces)}
    error_colors = {"cmap": sns.color_palette("vlag", as_cmap=True), "vmin": -limit, "vmax": limit}
    fit_image = fit_axes[0].imshow(truth, **geometry, **fit_colors)
    fit_axes[0].set_title("truth")
    for index, record in enumerate(records, 1):
        fit_axes[index].imshow(surfaces[index], **geometry, **fit_colors)
        fit_axes[index].set_title(elements.format_cell_title(selection, record))
        error_image = error_axes[index].imshow(surfaces[index] - truth, **geometry, **error_colors)
        error_axes[index].set_title(f"error {record['error']:.3f}")
    position = {"location": "right", "shrink": 0.8} if is_wide else {"location": "bottom"}
    figure.colorbar(fit_image, ax=fit_axes, label="$f$", pad=0.02, **position)
    figure.colorbar(error_image, ax=error_axes, label=r"$\hat f-f_0$", pad=0.02, **position)
    return figure
