"""The table with one row per cell. docs/studies.md defines its columns."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from besovbnn.encoding import Record

CELL_COLUMNS = {
    **{"target": str, "target_seed": int, "method": str, "exact": bool, "n": int, "replicate": int},
    **dict.fromkeys(["distance", "radius", "error", "rhat"], float),
    **{"converged": bool, "convergence_rule": str, "stable": bool},
    **dict.fromkeys(["distance_mcse", "ess_bulk", "ess_tail", "round_trips", "barrier"], float),
    **dict.fromkeys(["error_l2", "error_sup", "coverage", "interval_width"], float),
    **dict.fromkeys(["band_coverage", "band_width", "depth", "width", "sparsity", "bound"], float),
    **dict.fromkeys(["mass_unbounded", "used_units", "complexity"], float),
    **dict.fromkeys(["sampler", "device", "constants", "prior", "failure"], str),
    "seconds": float,
    "key": str,
}


def tabulate_cells(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row per record. A value that a record lacks is NaN, false or empty."""
    frame = pd.DataFrame(records, columns=list(CELL_COLUMNS), dtype=object)
    # Records from before the strict rule do not name theirs.
    is_lenient = frame["sampler"].notna() & frame["convergence_rule"].isna()
    frame.loc[is_lenient, "convergence_rule"] = "lenient"
    defaults = {name: dtype() for name, dtype in CELL_COLUMNS.items() if dtype in (str, bool)}
    return frame.fillna(defaults).astype(CELL_COLUMNS)
