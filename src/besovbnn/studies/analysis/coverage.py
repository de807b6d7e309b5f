"""The frequentist coverage of credible intervals and bands, at each sample size."""

from __future__ import annotations

__lazy_modules__ = ["statsmodels.stats.proportion"]

import numpy as np
import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from besovbnn.studies.analysis import intervals, tables

NOMINAL_COVERAGE = 0.95
COVERAGE_METRICS = ("coverage", "band_coverage")


def tabulate_coverage(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the mean of each of `COVERAGE_METRICS` at each sample size, over the cells with bands.

    `coverage` has a t interval. `band_coverage` is 0 or 1 in each cell, and often the same in all
    of them, so it has the Clopper-Pearson interval, which treats the cells as independent.
    """
    rows = []
    keys = ["target", "method", "n"]
    for labels, group in tables.group_cells(cells.dropna(subset="band_coverage"), keys):
        pointwise = intervals.estimate_mean(tables.collect_samples(group, group["coverage"]))
        covered = group["band_coverage"]
        limits = proportion_confint(covered.sum(), len(covered), method="beta")
        rows.append(
            labels
            | tables.label_interval("coverage", np.clip(pointwise, 0, 1))
            | tables.label_interval("band_coverage", (covered.mean(), *limits))
        )
    columns = [column for name in COVERAGE_METRICS for column in tables.list_interval_columns(name)]
    return pd.DataFrame(rows, columns=[*tables.GROUP_COLUMNS, "n", *columns])
