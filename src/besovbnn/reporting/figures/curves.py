"""Log-log panels of a metric against n: one curve per method, reference slopes and a legend."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from besovbnn.reporting.figures import elements
from besovbnn.reporting.selection import Selection
from besovbnn.reporting.table import format_estimate
from besovbnn.studies.analysis import tables

LEGEND_ROW_HEIGHT = 0.14  # inches
CELL_MARKER_STYLE: dict[str, Any] = {"ms": 3.5, "mew": 0, "alpha": 0.6}
REFERENCE_STYLE: dict[str, Any] = {"color": "0.45", "lw": 0.8, "zorder": 1}

type LegendEntry = tuple[Artist, str]


def get_line_style(selection: Selection, method: str) -> dict[str, Any]:
    """Return the colour of `method`, and a line that is solid only if it gives a posterior."""
    has_posterior = selection.filter_cells(method=method)["distance"].notna().any()
    color = elements.get_method_style(selection, method)["color"]
    return {"color": color, "dashes": (None, None) if has_posterior else (4, 1.5)}


def _format_legend_label(name: str, slope: str) -> str:
    return f"{name}  " + slope.replace("-", "\N{MINUS SIGN}")


def draw_method_curve(
    axes: Axes, selection: Selection, target: str, method: str, metric: str
) -> LegendEntry:
    """Draw each cell's `metric` and the geometric means. The legend entry has their slope."""
    cells = selection.filter_cells(target=target, method=method)
    curve = tables.tabulate_curves(cells, [metric])
    curve = curve.set_index("n").reindex(selection.results.settings["sizes"])
    method_style = elements.get_method_style(selection, method)
    color, line_style = method_style["color"], get_line_style(selection, method)
    n, value = curve.index.to_numpy(), curve["value"].to_numpy(float)
    axes.plot(n, value, gid="curve", **line_style)
    axes.plot(cells["n"], cells[metric], ".", color=color, **CELL_MARKER_STYLE)
    is_flagged = (curve["unconverged"] + curve["failed"] > 0).to_numpy()
    for mask, face_color, gid, zorder in [
        (~is_flagged, color, "converged", 3),
        (is_flagged, "white", "flagged", 4),  # above the markers of the other methods
    ]:
        marker_style = {"mfc": face_color, "mec": color, "mew": 0.7, "gid": gid, "zorder": zorder}
        axes.plot(n[mask], value[mask], linestyle="", **method_style, **marker_style)
    slope = format_estimate(*tables.fit_log_slope(cells, metric).interval, "z.2f")
    label = _format_legend_label(elements.format_method_label(selection, method), slope)
    return Line2D([], [], **method_style | line_style), label


def draw_reference(
    axes: Axes, name: str, rate: Callable[[Any], Any], slope: float, **line_style: Any
) -> list[LegendEntry]:
    """Draw `rate(n)`, scaled to start among the curves in `axes`, if there are any."""
    curves = [np.asarray(line.get_xydata()) for line in axes.lines if line.get_gid() == "curve"]
    first_values = [curve[0, 1] for curve in curves if curve[0, 1] > 0]
    if not first_values:
        return []
    n = np.geomspace(curves[0][0, 0], curves[0][-1, 0])
    values = math.exp(np.log(first_values).mean()) * rate(n) / rate(n[0])
    (line,) = axes.plot(n, values, **REFERENCE_STYLE, **line_style)
    return [(line, _format_legend_label(name, f"{slope:.2f}"))]


def set_curve_axes(axes: Axes, sizes: Sequence[int]) -> None:
    """Make both axes logarithmic, with limits that contain every line."""
    y = np.concatenate([[], *(np.asarray(line.get_ydata(), float) for line in axes.get_lines())])
    y = y[y > 0] if (y > 0).any() else np.array([0.1, 1.0])
    elements.set_log_log_axes(axes, sizes, y.min() / 1.15, y.max() * 1.15)


def add_legend(axes: Axes, entries: Sequence[LegendEntry]) -> None:
    """Put a legend below the axis label, where it cannot cover any data."""
    axes.legend(
        [handle for handle, _ in entries],
        [label for _, label in entries],
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=offset_copy(axes.transAxes, axes.get_figure(root=True), -0.5, -0.42),
        borderaxespad=0,
        labelspacing=0.2,
        handlelength=2.4,
        fontsize=7,
    )


def add_legend_height(figure: Figure, entry_count: int) -> None:
    """Increase the height of `figure` by `entry_count` legend rows for each row of panels."""
    row_count = figure.axes[0].get_gridspec().nrows  # type: ignore[union-attr]
    figure.set_figheight(figure.get_figheight() + row_count * LEGEND_ROW_HEIGHT * entry_count)
