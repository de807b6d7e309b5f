"""The tables that summarise a study's cells. docs/studies.md defines their columns.

`records` are the stored cells, `cells` is the table of `tabulate_cells`, and `spaces` maps each
target's label to its Besov space or None.
"""

from __future__ import annotations

__lazy_modules__ = ["besovbnn.inference.diagnostics"]

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from besovbnn.encoding import Record
from besovbnn.inference.diagnostics import MAX_RELATIVE_CHANGE
from besovbnn.studies.analysis import intervals
from besovbnn.studies.analysis.intervals import MetricSamples, Slope
from besovbnn.studies.summaries import QUANTILE_COUNT
from besovbnn.theory.spaces import Besov

METRICS = ("distance", "radius", "error")
SIZE_METRICS = ("complexity", "used_units")
LOG_POWER = 1.5  # of log n in the theorem's rate eps_n
DATA_SET_COLUMNS = ["target", "target_seed", "n", "replicate"]
GROUP_COLUMNS = ["target", "method", "exact", "cells", "unconverged", "failed"]

type Spaces = Mapping[str, Besov | None]


def group_cells(cells: pd.DataFrame, keys: list[str]) -> Iterator[tuple[Record, pd.DataFrame]]:
    """Yield each group's leading columns, its `keys` and cell counts, with the group's rows."""
    for values, group in cells.groupby(keys, sort=False):
        failed = group["failure"].to_numpy() != ""
        counts = {
            "exact": bool(group["exact"].to_numpy().any()),
            "cells": len(group),
            "unconverged": int((~group["converged"].to_numpy() & ~failed).sum()),
            "failed": int(failed.sum()),
        }
        yield dict(zip(keys, values, strict=True)) | counts, group


def collect_samples(group: pd.DataFrame, values: ArrayLike) -> MetricSamples:
    return MetricSamples.from_columns(group["n"], group["target_seed"], values)


def _collect_log_metrics(
    group: pd.DataFrame, metrics: Sequence[str] = METRICS
) -> Iterator[tuple[str, MetricSamples]]:
    """Yield the metrics that have values, and always `error`, so a failed method keeps a row."""
    for metric in metrics:
        with np.errstate(divide="ignore"):
            samples = collect_samples(group, np.log(group[metric].to_numpy()))
        if len(samples.n) or metric == "error":
            yield metric, samples


def fit_log_slope(cells: pd.DataFrame, metric: str, log_power: float = 0.0) -> Slope:
    """Fit the log-log slope of `metric` / (log n)^`log_power`, for one method on one target.

    It includes the sampler's error in the cells that have a `distance_mcse`, unless `metric` is
    one of `SIZE_METRICS`, on which the error of the distance has no bearing.
    """
    columns = ["n", "target_seed", metric, "distance", "distance_mcse", "converged"]
    arrays = np.array([cells[column].to_numpy(float) for column in columns])
    n, seed, value, distance, mcse, converged = arrays[:, (arrays[2] > 0) & np.isfinite(arrays[2])]
    samples = MetricSamples(n, seed, np.log(value / np.log(n) ** log_power))
    has_error = ~np.isnan(mcse) & (metric not in SIZE_METRICS)
    is_biased = has_error & (converged == 0)
    # Reading the lazily imported constant loads ArviZ, which takes a second.
    max_biases = MAX_RELATIVE_CHANGE * is_biased if is_biased.any() else 0.0
    return intervals.fit_slope(samples, np.where(has_error, mcse / distance, 0), max_biases)


def list_interval_columns(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]


def label_interval(name: str, interval: Iterable[float]) -> Record:
    return dict(zip(list_interval_columns(name), interval, strict=True))


def tabulate_rates(cells: pd.DataFrame, spaces: Spaces, *, by_seed: bool = False) -> pd.DataFrame:
    """Return the fitted and theoretical log-log slopes, per target seed if `by_seed` is true."""
    sizes = np.unique(cells["n"])
    log_log_slope = intervals.estimate_slope(
        MetricSamples.from_columns(sizes, 0 * sizes, np.log(np.log(sizes)))
    ).estimate
    rows = []
    for labels, group in group_cells(cells, ["target", *["target_seed"] * by_seed, "method"]):
        space = spaces[labels["target"]]
        minimax_slope = space.minimax_slope if space else math.nan
        for metric, _ in _collect_log_metrics(group):
            corrected = fit_log_slope(group, metric, LOG_POWER)
            rows.append(
                {
                    **labels,
                    "metric": metric,
                    **label_interval("slope", fit_log_slope(group, metric).interval),
                    **label_interval("corrected_slope", corrected.interval),
                    "minimax_slope": minimax_slope,
                    "bound_slope": minimax_slope + LOG_POWER * log_log_slope,
                    "linear_slope": space.linear_slope if space else math.nan,
                    "constants": group["constants"].max(),
                }
            )
    return pd.DataFrame(rows)


def tabulate_curves(cells: pd.DataFrame, metrics: Sequence[str] = METRICS) -> pd.DataFrame:
    """Return the geometric mean of each of `metrics` at each sample size."""
    rows = [
        labels
        | {"metric": metric}
        | label_interval("value", np.exp(intervals.estimate_mean(samples)))
        for labels, group in group_cells(cells, ["target", "method", "n"])
        for metric, samples in _collect_log_metrics(group, metrics)
    ]
    columns = ["target", "method", "n", *GROUP_COLUMNS[2:], "metric"]
    return pd.DataFrame(rows, columns=[*columns, *list_interval_columns("value")])


def tabulate_masses(
    cells: pd.DataFrame, records: Sequence[Record], spaces: Spaces, multiples: Sequence[float]
) -> pd.DataFrame:
    """Return the posterior mass outside M eps_n for each M in `multiples`, and outside |f| <= F."""
    missing = [math.nan] * QUANTILE_COUNT
    quantiles_by_key = {record["key"]: record.get("quantiles", missing) for record in records}
    # The quantiles resolve a mass only to half their spacing, so intervals are wider by that much.
    widening = np.array([0, -0.5, 0.5]) / QUANTILE_COUNT
    rows = []
    for labels, group in group_cells(cells, ["target", "method", "n"]):
        if group["distance"].isna().all():
            continue
        events = [("sup_norm > F", math.nan, math.nan, group["mass_unbounded"].to_numpy())]
        if space := spaces[labels["target"]]:
            quantiles = np.array([quantiles_by_key[key] for key in group["key"]], dtype=float)
            for multiple in multiples:
                threshold = multiple * float(space.theorem_rate(labels["n"]))
                outside = np.heaviside(quantiles - threshold, 0).mean(axis=1)  # propagates NaN
                events.append(("distance > M eps_n", multiple, threshold, outside))
        for event, multiple, threshold, masses in events:
            mass = np.clip(intervals.estimate_mean(collect_samples(group, masses)) + widening, 0, 1)
            description = {"event": event, "multiple": multiple, "threshold": threshold}
            rows.append(labels | description | label_interval("mass", mass))
    columns = ["n", "event", "multiple", "threshold", *list_interval_columns("mass")]
    return pd.DataFrame(rows, columns=GROUP_COLUMNS + columns)


def tabulate_crossovers(cells: pd.DataFrame, baselines: Sequence[str]) -> pd.DataFrame:
    """Return the n at which each other method's error falls below that of each of `baselines`.

    `baselines` are method labels. Errors are paired by data set.
    """
    rows = []
    other_cells = cells[~cells["method"].isin(baselines)]
    for baseline in baselines:
        errors = cells.loc[cells["method"] == baseline, [*DATA_SET_COLUMNS, "error", "failure"]]
        pairs = other_cells.merge(errors, on=DATA_SET_COLUMNS, suffixes=("", "_baseline"))
        pairs["failure"] += pairs["failure_baseline"]  # a pair fails if either cell does
        for labels, group in group_cells(pairs, ["target", "method"]):
            log_ratios = collect_samples(group, np.log(group["error"] / group["error_baseline"]))
            crossover = intervals.estimate_crossover(log_ratios)
            last = intervals.estimate_mean(
                log_ratios.select_cells(log_ratios.n == group["n"].max())
            )
            position = _locate_crossover(crossover.estimate, log_ratios)
            row = labels | {"kernel": baseline, "position": position}
            row |= label_interval("crossover", crossover)
            rows.append(row | label_interval("last_ratio", np.exp(last)))
    columns = [*list_interval_columns("crossover"), *list_interval_columns("last_ratio")]
    return pd.DataFrame(rows, columns=[*GROUP_COLUMNS, "kernel", "position", *columns])


def _locate_crossover(crossover: float, log_ratios: MetricSamples) -> str:
    if len(set(log_ratios.n)) < 2:
        return "too few sizes"
    if math.isnan(crossover):
        return "not gaining"
    if crossover < log_ratios.n.min():
        return "below the grid"
    return "within the grid" if crossover <= log_ratios.n.max() else "beyond the grid"


def tabulate_comparison(cells: pd.DataFrame, records: Sequence[Record]) -> pd.DataFrame:
    """Return the coverage, cost and distance to a reference of the methods with `compare` set.

    A cell's reference is the study's first NUTS method with the same data set and prior.
    """
    records_by_model: dict[tuple[object, ...], list[Record]] = {}
    for record in records:
        if "marginals" in record:
            model = tuple(record[name] for name in (*DATA_SET_COLUMNS, "prior"))
            records_by_model.setdefault(model, []).append(record)
    metrics: dict[str, Record] = {}
    for peers in records_by_model.values():
        reference = next((record for record in peers if record["sampler"] == "nuts"), None)
        metrics |= {record["key"]: _compare_record(record, reference or record) for record in peers}
    rows = []
    for labels, group in group_cells(cells, ["target", "method", "n"]):
        values = pd.DataFrame(metrics[key] for key in group["key"] if key in metrics)
        if len(values):
            rows.append(labels | {"constants": group["constants"].max()} | dict(values.mean()))
    return pd.DataFrame(rows)


def _compare_record(record: Record, reference: Record) -> Record:
    """Return one cell's metrics. Those relative to `reference` are NaN if it is the cell itself.

    The distance is the 2-Wasserstein distance between normal approximations to the marginals of f,
    divided by the reference's standard deviation.
    """
    moments, reference_moments = np.array(record["marginals"]), np.array(reference["marginals"])
    reference_sd = math.nan if reference is record else np.linalg.norm(reference_moments[1])
    return {
        **{name: record[name] for name in ("error", "coverage", "cpu_seconds")},
        "reference_distance": np.linalg.norm(moments - reference_moments) / reference_sd,
        "sd_ratio": np.linalg.norm(moments[1]) / reference_sd,
        "reference_converged": math.nan if reference is record else float(reference["converged"]),
        **{name: record.get(name, math.nan) for name in ("chains", "draws")},  # not in older cells
    }
