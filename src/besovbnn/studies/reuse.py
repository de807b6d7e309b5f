"""Decide which stored records a run reuses, and explain why it recomputes the others."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Sequence

from besovbnn.encoding import Record
from besovbnn.studies.cell import Cell
from besovbnn.studies.storage import ResultStore, is_finished
from besovbnn.studies.versions import get_algorithm_versions

_DATA_KEYS = ("noise_sd", "noise", "design", "design_fingerprint", "seed")


def read_reusable_records(
    store: ResultStore, cells: Sequence[Cell], device: str, previous: Record | None, current: Record
) -> tuple[dict[str, Record], Counter[str]]:
    """Return the reusable records by key, and the number of recomputed cells for each reason.

    `previous` and `current` are the manifests of the last run and of this run. A cell that is
    computed for the first time has no reason.
    """
    records, reasons = {}, Counter[str]()
    stored_keys, previous_keys = store.list_keys(), set(previous["cells"] if previous else ())
    for cell in cells:
        if cell.key in stored_keys:
            try:
                records[cell.key] = _read_reusable_record(store, cell, device)
            except ValueError as error:
                reasons[str(error)] += 1
        elif previous and cell.key in previous_keys:
            reasons[f"the record is missing from {store.records_directory}"] += is_finished(
                previous
            )
        elif previous and _includes_cell(previous, cell):
            reasons[_describe_changes(cell, previous, current)] += 1
    return records, +reasons


def _read_reusable_record(store: ResultStore, cell: Cell, device: str) -> Record:
    """Return the stored record of `cell`, or raise a ValueError that says why not."""
    record = store.read_record(cell.key)
    if "failure" in record:
        raise ValueError("the earlier attempt failed")
    if device != "auto":
        expected = "cuda" if cell.prefers_gpu(device) else "cpu"
        if not (stored := record.get("device", expected)).startswith(expected):
            raise ValueError(f"the stored device is {stored!r}, and device is {expected!r}")
    return record


def _includes_cell(manifest: Record, cell: Cell) -> bool:
    """Return whether the study in `manifest` has a cell with the identity of `cell`."""
    study = manifest["study"]
    return (
        cell.target_seed in manifest["targets"].get(cell.target_spec.label, {}).get("seeds", ())
        and cell.method.label in study["methods"]
        and cell.n in study["sizes"]
        and cell.replicate < study["replicates"]
    )


def _describe_changes(cell: Cell, previous: Record, current: Record) -> str:
    """Return the differences between two manifests that change the key of `cell`."""
    old, new = (_get_key_inputs(manifest, cell) for manifest in (previous, current))
    changes = [
        f"{name} changed from {_format_setting(old, name)} to {_format_setting(new, name)}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    return "; ".join(changes) or "the record was stored by code that had no algorithm versions"


def _format_setting(settings: Record, name: str) -> str:
    return reprlib.repr(settings[name]) if name in settings else "its default"


def _get_key_inputs(manifest: Record, cell: Cell) -> Record:
    """Return the values in `manifest` on which the key of `cell` depends, by descriptive name."""
    study, target = manifest["study"], cell.target_spec.label
    inputs = {name: study[name] for name in _DATA_KEYS if name in study}
    for table, label in [("targets", target), ("methods", cell.method.label)]:
        inputs |= {f"{table}.{label}.{key}": value for key, value in study[table][label].items()}
    first_seed = inputs.pop(f"targets.{target}.seeds", [0])[0]
    inputs["storage of plot data"] = cell.replicate == 0 and cell.target_seed == first_seed
    for name in get_algorithm_versions(cell.method.kind):
        inputs[f"the algorithm version of {name}"] = manifest.get("algorithms", {}).get(name, 1)
    return inputs
