"""Sentences that report the differences for which the whole confidence interval excludes zero."""

from __future__ import annotations

import pandas as pd

from besovbnn.reporting.appendix.formatting import format_size
from besovbnn.reporting.latex import Tex, format_tex, join_values
from besovbnn.studies.analysis.claims import count_unreliable
from besovbnn.studies.analysis.roles import MIN_SIZE_COUNT
from besovbnn.studies.analysis.verdicts import has_too_few_reliable
from besovbnn.studies.results import Results

DAGGER = r"$^\dagger$"


def summarise_study(results: Results, error_ratios: pd.DataFrame) -> Tex:
    """Compare the slopes with the theory, and the errors at the largest n with a baseline.

    `error_ratios` has the columns of `Results.crossovers`, and the baseline in its column "kernel".
    """
    sentences, sizes = [], results.settings["sizes"]
    rates = results.rates.dropna(subset=["slope_low", "minimax_slope"])
    for metric, column, rate_name in [
        ("radius", "bound_slope", Tex(r"$\epsilon_n$")),
        ("error", "minimax_slope", "the minimax rate"),
    ]:
        rows = rates[rates["metric"] == metric]
        if len(rows) and len(sizes) >= MIN_SIZE_COUNT:
            slower = _format_methods_by_target(results, rows[rows["slope_low"] > rows[column]])
            subject = "The @ falls" if slower else "No @ is shown to fall"
            template = f"{subject} more slowly than @@."
            sentences.append(format_tex(template, metric, rate_name, slower))
    ratios = error_ratios.dropna(subset="last_ratio_low")
    for label in ratios["kernel"][:1]:
        baseline = _format_method(label, results.cells)
        subject = format_tex("At $n={}$@, the error", format_size(sizes[-1]))
        for relation, rows in [
            ("below", ratios[ratios["last_ratio_high"] < 1]),
            ("above", ratios[ratios["last_ratio_low"] > 1]),
        ]:
            if methods := _format_methods_by_target(results, rows):
                sentences.append(Tex(f"{subject} is {relation} that of {baseline}{methods}."))
                subject = "It"
    if any(DAGGER in sentence for sentence in sentences):
        sentences.append(Tex(r"($\dagger$: too few converged or stable cells to judge.)"))
    return Tex("\n".join(sentences))


def _format_method(label: str, cells: pd.DataFrame) -> Tex:
    """Return `label`, with a dagger if too few of its rows in `cells` are converged or stable."""
    cells = cells[cells["method"] == label]
    is_unreliable = has_too_few_reliable(len(cells), count_unreliable(cells))
    return format_tex(r"\emph{@}" + DAGGER * is_unreliable, label)


def _format_methods_by_target(results: Results, rows: pd.DataFrame) -> Tex:
    """Return text such as " for a and b on dense, and for a on jumps", or "" for no `rows`."""
    phrases = []
    for target, group in rows.groupby("target", sort=False):
        cells = results.cells[results.cells["target"] == target]
        methods = join_values(_format_method(label, cells) for label in group["method"])
        phrases.append(format_tex(r" for @ on \emph{@}", methods, target))
    return join_values(phrases, ", and", ",")
