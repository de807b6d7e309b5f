"""Trace plots of MCMC output."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from besovbnn.reporting.figures import elements, style
from besovbnn.reporting.selection import Selection

TRACE_LABELS = {
    "distance": r"Distance $\|f-f_0\|_n$",
    "log_likelihood": "Log-likelihood",
    "used_units": "Used units",
}


def draw_traces(selection: Selection, width: str | float, target: str) -> Figure:
    """Draw a row of traces per sampled method, at the largest selected n that has traces."""
    stored = selection.find_records(target, "traces")
    n = max(n for _, n in stored)
    records = [stored[method, n] for method in selection.methods if (method, n) in stored]
    inches = style.parse_width(width)
    names = [name for name in TRACE_LABELS if any(name in record["traces"] for record in records)]
    names = names[: max(1, int(inches / 1.6))]
    figure = Figure(figsize=(inches, 1.45 * len(records) + 0.3), layout="constrained")
    grid = figure.subplots(len(records), len(names), squeeze=False)
    for row, record in zip(grid, records, strict=True):
        for axes, name in zip(row, names, strict=True):
            for chain in record["traces"].get(name, ()):
                axes.plot(record["trace_step"] * np.arange(len(chain)), chain, lw=0.4, alpha=0.8)
            axes.set(ylabel=TRACE_LABELS[name], xlabel="Draw" if record is records[-1] else "")
            if name not in record["traces"]:
                axes.set_axis_off()
        # The R-hat of a constant chain is infinite or undefined, and is stored as "inf" or null.
        rhat, ess = (float(record[key] or "nan") for key in ("rhat", "ess_bulk"))
        title = elements.format_cell_title(selection, record)
        row[0].set_title(title.replace("\n", " "), loc="left")
        row[-1].set_title(rf"$\hat R$ = {rhat:.3f}, ESS = {ess:.0f}", loc="right")
    return figure


def describe_traces(selection: Selection, target: str) -> str:
    """Return the caption of `draw_traces`."""
    return (
        f"The chains on the first data set of {selection.describe_target(target)}, after warm-up, "
        "each in its own colour. R-hat is the largest that the convergence rule uses, and ESS is "
        "the bulk effective sample size of the log-likelihood, which is centred. A used unit has a "
        "path to the output."
    )
