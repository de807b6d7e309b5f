"""Plain-text summaries of a study and of its verification."""

from __future__ import annotations

import math
from collections import Counter

import pandas as pd

from besovbnn.reporting.selection import describe_convergence, select_results
from besovbnn.reporting.table import Table, format_estimate
from besovbnn.studies.analysis.claims import list_cases
from besovbnn.studies.analysis.discovery import ResultCollection
from besovbnn.studies.analysis.roles import get_declared_role
from besovbnn.studies.results import Results
from besovbnn.studies.verification import Verification

MAX_LISTED_FAILURES = 5


def format_study_summary(results: Results) -> str:
    """Format a study's slopes, crossovers, verdicts, constants and flagged cells."""
    selection = select_results(results)
    metrics = {method: selection.get_metric(method) for method in selection.methods}
    rates = results.rates[results.rates["metric"] == results.rates["method"].map(metrics)]
    slope_columns = {
        "slope [95%]": _format_estimates(rates, "slope", ".3f"),
        "less log^1.5": rates["corrected_slope"],
        "minimax": rates["minimax_slope"],
        "eps_n": rates["bound_slope"],
        "linear": rates["linear_slope"],
        "unconverged": [f"{row.unconverged}/{row.cells}" for row in rates.itertuples()],
    }
    frames = [rates[["target", "method", "metric"]].assign(**slope_columns)]
    if len(crossovers := results.crossovers):
        columns = {
            "crossover n [95%]": _format_estimates(crossovers, "crossover", ".3g"),
            "error ratio at last n": _format_estimates(crossovers, "last_ratio", ".2f"),
        }
        frames.append(crossovers[["target", "method", "kernel", "position"]].assign(**columns))
    if results.settings.get("roles"):
        frames.append(_tabulate_declared_cases(results))
    failed_cells = results.cells[results.cells["failure"] != ""].head(MAX_LISTED_FAILURES)
    lines = [*selection.describe_methods(selection.methods), describe_convergence(results.cells)]
    lines += [
        f"Failed: {cell.method} on {cell.target} at n = {cell.n}, replicate {cell.replicate}: "
        f"{cell.failure}"
        for cell in failed_cells.itertuples()
    ]
    tables = [Table.from_frame(frame, ".3f").render_text() for frame in frames]
    return "\n\n".join([*tables, "\n".join(filter(None, lines))])


def _tabulate_declared_cases(results: Results) -> pd.DataFrame:
    """Return the answer on the minimax exponent for each case that has a declared role."""
    rows = (
        {name: getattr(case, name) for name in ("target", "method", "role")}
        | {"slope of radius or error": format_estimate(*case.slope.interval, ".3f")}
        | {"limit": case.rate_limit}
        | {"minimax exponent": case.rate_verdict, "power": case.power, "doubt": case.doubt}
        for case in list_cases(ResultCollection([results]))
        if get_declared_role(results.settings, case.target, case.method)
    )
    return pd.DataFrame(rows).drop_duplicates(["target", "method"])  # Hoelder cases repeat


def format_verification_summary(verification: Verification) -> str:
    """Format each recomputed cell beside its stored values, and the number of each outcome."""
    results, comparisons = verification.results, verification.comparisons
    frame = pd.DataFrame(
        {name: comparison.stored[name] for name in ("target", "method", "n", "replicate")}
        | {
            "seed": comparison.stored["target_seed"],
            "metric": metric,
            "stored": f"{comparison.stored[metric]:.6g}",
            "recomputed": f"{comparison.recomputed.get(metric, math.nan):.6g}",
            "tolerance": f"{comparison.tolerances[metric]:.2g}",
            "outcome": comparison.outcome,
        }
        for comparison in comparisons
        for metric in comparison.metrics
    )
    counts = Counter(comparison.outcome for comparison in comparisons)
    lines = [
        *(
            f"Failed now: {c.recomputed['failure']}"
            for c in comparisons
            if "failure" in c.recomputed
        ),
        f"The tables follow from the {len(results.records)} stored cells. Of those, "
        f"{verification.eligible_count} were eligible and {len(comparisons)} were recomputed: "
        + ", ".join(f"{outcome} {count}" for outcome, count in counts.most_common())
        + ".",
    ]
    lines += dict.fromkeys(
        f'{c.stored["method"]} was stored with "{c.stored["constants"]}", but now has '
        f'"{c.recomputed["constants"]}".'
        for c in comparisons
        if not c.has_same_constants and "failure" not in c.recomputed
    )
    if not verification.has_current_versions:
        lines.append("An algorithm version has changed since, so the draws may differ.")
    if counts["undecided"]:
        lines.append("An undecided cell exceeds its tolerance, but one of its runs is unconverged.")
    return "\n\n".join([Table.from_frame(frame).render_text(), "\n".join(lines)])


def _format_estimates(frame: pd.DataFrame, column: str, format_spec: str) -> list[str]:
    """Format `column` with its interval, from the columns with the suffixes _low and _high."""
    rows = frame[[column, f"{column}_low", f"{column}_high"]].to_numpy()
    return [format_estimate(estimate, low, high, format_spec) for estimate, low, high in rows]
