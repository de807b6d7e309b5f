"""Margins against n, for the conditions on a prior and for the other conditions of the proof."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from besovbnn.outputs import OutputDirectory
from besovbnn.reporting.check_tables import INGREDIENT_LABELS
from besovbnn.reporting.figures import style
from besovbnn.theory.conditions import Conditions
from besovbnn.theory.ingredients import Ingredients

# For each condition: the attribute with its margin, the axis label, and the cause of infinity.
CONDITION_PANELS = {
    "(11)": ("margin_11", r"$\log\,[(S/T)\,/\,(1-u_n)]$", r"$1-u_n=0$ to rounding"),
    "(12)": ("margin_12", r"$\log\,[(\log n)^2\,/\,({-}\log g(B))]$", "$g(B)=0$"),
    "(13)": ("margin_13", r"$\log\,[{-}\log v_n\,/\,(K_0\,n\epsilon_n^2)]$", "$v_n=0$"),
}
STATUS_COLORS = {"holds": style.COLORS[0], "fails": style.COLORS[1], "undecided": "0.45"}


def plot_conditions(
    result: Conditions, stem: str | os.PathLike[str], width: str | float = "double"
) -> list[Path]:
    """Plot the margins of conditions (11) to (13) against n, with a ring at the requested n.

    Parameters
    ----------
    result : Conditions
        The result of `check_conditions`.
    stem : path
        The output path without its suffix.
    width : str or float
        "single", "text", "double", or a number of inches from 2 to 20.

    Returns
    -------
    list of Path
        The files written: `stem`.pdf and `stem`.png.

    Raises
    ------
    ValueError
        If `width` is invalid, the directory is locked or not writable, or a file that the user
        wrote or edited would be replaced.
    """
    return _publish_figure(Path(stem), lambda: draw_conditions(result, width))


def plot_ingredients(
    result: Ingredients, stem: str | os.PathLike[str], width: str | float = "double"
) -> list[Path]:
    """Plot the margins of the covering number and the prior masses against n.

    A margin is positive where the inequality of the proof holds.

    Parameters
    ----------
    result : Ingredients
        The result of `check_ingredients`.
    stem : path
        The output path without its suffix.
    width : str or float
        "single", "text", "double", or a number of inches from 2 to 20.

    Returns
    -------
    list of Path
        The files written: `stem`.pdf and `stem`.png.

    Raises
    ------
    ValueError
        If `width` is invalid, the directory is locked or not writable, or a file that the user
        wrote or edited would be replaced.
    """
    return _publish_figure(Path(stem), lambda: draw_ingredients(result, width))


def _publish_figure(stem: Path, draw_figure: Callable[[], Figure]) -> list[Path]:
    """Save a figure under the listing of `besovbnn check`, which writes the same figures."""
    study_figures = {entry.name for entry in OutputDirectory(stem.parent, "figures").read_listing()}

    def is_replaceable(path: Path) -> bool:
        return path.name not in study_figures and style.is_unedited_figure(path)

    names = [stem.name + suffix for suffix in style.FIGURE_SUFFIXES]
    directory = OutputDirectory(stem.parent, "check", stem.name, is_replaceable)
    with directory.stage(names, keep_stale=True) as staging_directory, style.use_journal_style():
        style.save_figure(draw_figure(), staging_directory / stem.name)
    return [stem.parent / name for name in names]


def draw_conditions(result: Conditions, width: str | float) -> Figure:
    """Draw the figure of `plot_conditions`."""
    n = np.array([float(point.sizes.n) for point in result.points])
    figure, panels = style.create_panels(len(CONDITION_PANELS), width, aspect=0.9)
    for axes, name in zip(panels, CONDITION_PANELS, strict=True):
        attribute, label, infinity_cause = CONDITION_PANELS[name]
        status = result.verdicts[name].status
        margins = np.array([getattr(point, attribute) for point in result.points])
        color = STATUS_COLORS[status]
        axes.plot(n, margins, marker="o", color=color)
        axes.plot(result.sizes.n, getattr(result, attribute), "o", color=color, ms=7, mfc="none")
        if name != "(12)":  # (12) requires a margin that is bounded below, not a positive one
            axes.axhline(0, color="0.3", linewidth=0.7, linestyle="--")
        if np.abs(margins[np.isfinite(margins)]).max(initial=0) > 1e4:
            axes.set_yscale("log" if (margins > 0).all() else "symlog")
        counts = {infinity_cause: sum(np.isinf(margins)), "not computable": sum(np.isnan(margins))}
        notes = [f"{text} at {count} of {len(n)} sizes" for text, count in counts.items() if count]
        axes.text(0.5, 0.75, "\n".join(notes), ha="center", size="small", transform=axes.transAxes)
        if not np.isfinite(margins).any():
            axes.set_yticks([])
        axes.set(title=f"Condition {name}: {status}", ylabel=label)
        _set_sample_size_axis(axes, n[0], n[-1])
    return figure


def draw_ingredients(result: Ingredients, width: str | float) -> Figure:
    """Draw the figure of `plot_ingredients`."""
    series = result.group_rows()
    panel_labels = {  # the title and the axis label, by the prefix of the names of the series
        "covering": ("Covering number", r"$\log\,[n\epsilon_n^2\,/\,\log\mathcal{N}]$"),
        "mass": ("Prior mass near a network", r"$\log\,[n\epsilon_n^2\,/\,({-}\log\Pi)]$"),
        "complexity": (
            f"Prior mass on $N > {result.multiple:.3g}\\,N_n$",
            r"$\log\,[{-}\log\Pi\,/\,(n\epsilon_n^2)]$",
        ),
    }
    groups = {key: [name for name in series if name.startswith(key)] for key in panel_labels}
    groups = {key: names for key, names in groups.items() if names}
    figure, panels = style.create_panels(len(groups), width, aspect=0.9)
    for axes, (key, names) in zip(panels, groups.items(), strict=True):
        # The spike-and-slab and relaxed curves nearly coincide, so their marker sizes differ.
        for name, marker, marker_size in zip(names, style.MARKERS, (5.5, 2.5, 4), strict=False):
            n, margins = np.array([(row.n, row.margin) for row in series[name]]).T
            label = INGREDIENT_LABELS[name].rpartition(", ")[2]
            axes.plot(n, margins, marker=marker, ms=marker_size, mfc="none", label=label)
        axes.axhline(0, color="0.3", linewidth=0.7, linestyle="--")
        axes.set(title=panel_labels[key][0], ylabel=panel_labels[key][1])
        _set_sample_size_axis(axes, n[0], n[-1])
        if len(names) > 1:
            axes.legend()
    return figure


def _set_sample_size_axis(axes: Axes, min_size: float, max_size: float) -> None:
    axes.set(xscale="log", xlabel="$n$", xlim=(min_size / 3, max_size * 3))
    axes.xaxis.set_major_locator(LogLocator(numticks=7))
    axes.xaxis.set_minor_locator(NullLocator())
