"""Recompute a random sample of a study's stored cells, and compare the results."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from besovbnn.encoding import Record, compute_digest
from besovbnn.studies.analysis.tables import METRICS
from besovbnn.studies.cell import IDENTITY_COLUMNS
from besovbnn.studies.config import StudySource, load_study
from besovbnn.studies.executors.local import run_locally, validate_local_options
from besovbnn.studies.progress import StudyProgress
from besovbnn.studies.results import Results, load_results
from besovbnn.studies.storage import MANIFEST_FILE
from besovbnn.validation import validate_integer, validate_positive

ROUNDING_TOLERANCE = 1e-9  # relative
# Relative. Optimisers stop at a tolerance, so their results depend slightly on library and CPU.
POINT_ESTIMATE_TOLERANCE = 1e-3
OUTCOMES = ("differs", "undecided", "agrees", "identical")  # from worst to best

# Unlike its key, the identity of a cell does not change with the algorithm versions.
_get_identity = operator.itemgetter(*IDENTITY_COLUMNS)


class Comparison(NamedTuple):
    """The `stored` record of one cell, and the record `recomputed` obtained by recomputing it."""

    stored: Record
    recomputed: Record

    @property
    def metrics(self) -> list[str]:
        """The metrics that the stored record has."""
        return [metric for metric in METRICS if metric in self.stored]

    @property
    def tolerances(self) -> dict[str, float]:
        """The allowed absolute difference in each metric, as derived in theory/verdicts.md."""
        if "quantiles" not in self.stored:
            return {"error": POINT_ESTIMATE_TOLERANCE * self.stored["error"]}
        distance_sd = float(np.std(self.stored["quantiles"]))
        error_tolerance = self.stored["distance"] / self.stored["error"] * distance_sd
        return {"distance": distance_sd, "radius": 2 * distance_sd, "error": error_tolerance}

    @property
    def has_same_constants(self) -> bool:
        """Whether the default constants that the study relied on are unchanged."""
        return self.stored.get("constants") == self.recomputed.get("constants")

    @property
    def outcome(self) -> str:
        """One of `OUTCOMES`. The Monte Carlo error of unconverged chains is unknown."""
        if "failure" in self.recomputed:
            return "differs"
        pairs = {
            name: (self.stored[name], self.recomputed.get(name, math.nan)) for name in self.metrics
        }
        if all(math.isclose(*pair, rel_tol=ROUNDING_TOLERANCE) for pair in pairs.values()):
            return "identical"
        if all(abs(old - new) <= self.tolerances[name] for name, (old, new) in pairs.items()):
            return "agrees"
        return (
            "differs" if self.stored["converged"] and self.recomputed["converged"] else "undecided"
        )


@dataclass(frozen=True)
class Verification:
    """The result of `verify_results`.

    Parameters
    ----------
    results : Results
        The stored results.
    comparisons : list of Comparison
        One comparison for each recomputed cell.
    eligible_count : int
        The number of cells that neither failed nor exceeded the time limit.
    """

    results: Results
    comparisons: list[Comparison]
    eligible_count: int

    @property
    def has_current_versions(self) -> bool:
        """Whether the compared cells were stored under the current algorithm versions."""
        return all(stored["key"] == recomputed["key"] for stored, recomputed in self.comparisons)

    @property
    def outcome(self) -> str:
        """The worst outcome of any cell: "differs", "undecided", "agrees" or "identical"."""
        return min((comparison.outcome for comparison in self.comparisons), key=OUTCOMES.index)


def verify_results(
    folder: str | os.PathLike[str],
    *,
    cells: int = 8,
    seconds: float = 60.0,
    seed: int = 0,
    study: StudySource | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> Verification:
    """Check a study's tables against its stored cells, then recompute some cells. Write nothing.

    Parameters
    ----------
    folder : path
        The results directory.
    cells : int
        The number of cells to recompute. They are drawn at random, from each method in turn.
    seconds : float
        Cells whose stored run time exceeds this are not eligible.
    seed : int
        The seed for the choice of cells.
    study : path, str, dict or Study, optional
        The study, as for `run_study`. It is required only if it uses a function of the user's.
    device, workers, progress
        As for `run_study`.

    Returns
    -------
    Verification
        The stored and recomputed records, and the worst `outcome`.

    Raises
    ------
    ValueError
        If an argument is invalid, a stored file is missing or edited, `study` is not the stored
        study, or no cell is eligible.
    """
    validate_integer("cells", cells)
    validate_positive("seconds", seconds, infinite=True)
    rng = np.random.default_rng(validate_integer("seed", seed, 0))
    validate_local_options(device, workers)
    results = load_results(folder)
    results.check_tables()
    study = load_study(results.folder / MANIFEST_FILE if study is None else study)
    for name, value in study.settings().items():
        if compute_digest(value) != compute_digest(results.settings.get(name)):
            raise ValueError(f"the study given is not the one in {folder}: see its {name}")

    successful = [record for record in results.records if "failure" not in record]
    if not successful:
        raise ValueError(f"every cell in {folder} failed, so there is nothing to compare")
    eligible = [record for record in successful if record["seconds"] <= seconds]
    if not eligible:
        min_seconds = min(record["seconds"] for record in successful)
        raise ValueError(f"seconds is {seconds:g}, but the fastest cell took {min_seconds:g}")
    stored = {_get_identity(record): record for record in _shuffle_by_method(eligible, rng)[:cells]}
    selected = [cell for cell in study.cells() if _get_identity(cell.identity) in stored]
    recomputed = {}
    with contextlib.closing(StudyProgress(study.name, selected, 0, progress)) as display:
        for record in run_locally(selected, device, workers, None, display.status_callback):
            recomputed[record["key"]] = record
            display.finish_cell(record["key"])
    comparisons = [
        Comparison(stored[_get_identity(c.identity)], recomputed[c.key]) for c in selected
    ]
    return Verification(results, comparisons, len(eligible))


def _shuffle_by_method(records: list[Record], rng: np.random.Generator) -> list[Record]:
    """Return `records` in a random order that cycles through the methods."""
    by_method: dict[str, list[Record]] = {}
    for index in rng.permutation(len(records)):
        by_method.setdefault(records[index]["method"], []).append(records[index])
    cycles = itertools.zip_longest(*by_method.values())
    return [record for cycle in cycles for record in cycle if record]
