"""Create a study's manifest, and decide whether a results directory belongs to that study."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from besovbnn.encoding import Record, compute_digest, to_plain_data
from besovbnn.studies import versions
from besovbnn.studies.cell import Cell
from besovbnn.studies.config import Study, StudySource, find_bundled_studies
from besovbnn.studies.storage import MANIFEST_FILE, PROGRAM, ResultStore, UnreadableFileError
from besovbnn.studies.target_spec import TargetSpec


def create_manifest(study: Study, cells: Sequence[Cell], study_file: str | None) -> Record:
    """Return the manifest of an unfinished run. `summarise_records` gives the remaining keys."""
    algorithms: dict[str, int] = {}
    for method in study.methods:
        algorithms |= versions.get_algorithm_versions(method.kind)
    return {
        "program": PROGRAM,
        "format": versions.FORMAT,
        "code": versions.compute_source_digest(),
        "algorithms": algorithms,
        "study_file": study_file,
        "study": study.settings(),
        "targets": {spec.label: _describe_target(spec) for spec in study.targets},
        "cells": [cell.key for cell in cells],
    }


def _describe_target(spec: TargetSpec) -> Record:
    """Return the properties that tables and figures use, so that they never build the target."""
    target = spec.build(spec.seeds[0])
    description: Record = {
        "dim": target.dim,
        "space": target.space and vars(target.space),
        "extremal": target.extremal,
        "smoothness": spec.smoothness,
        "seeds": spec.seeds,
    }
    if spec.function is not None:
        description["source"] = spec.function.source
    return to_plain_data(description)


def summarise_records(records: Sequence[Record]) -> Record:
    """Return the totals and library versions that the manifest of a finished run includes."""
    failed_count = sum("failure" in record for record in records)
    libraries = {compute_digest(record["versions"]): record["versions"] for record in records}
    return {
        "failed": failed_count,
        "unconverged": sum(not record["converged"] for record in records) - failed_count,
        "seconds": round(sum(record["seconds"] for record in records), 3),
        "versions": list(libraries.values()),
    }


def locate_study_file(source: StudySource, directory: Path) -> str | None:
    """Return the TOML file of a valid `source` relative to `directory`, or None if it has none."""
    if not isinstance(source, str | os.PathLike) or Path(source).name == MANIFEST_FILE:
        return None
    path = (
        Path(source) if Path(source).is_file() else find_bundled_studies()[str(source)]
    ).resolve()
    if path.anchor == directory.resolve().anchor:  # no relative path joins two Windows drives
        path = path.relative_to(directory.resolve(), walk_up=True)
    return path.as_posix()


def read_previous_manifest(store: ResultStore, manifest: Record) -> Record | None:
    """Return the manifest in `store`, or None if the directory is new or its manifest is lost.

    Raises ValueError if the directory holds a study other than the one that `manifest` describes.
    """
    try:
        previous = store.read_manifest()
    except UnreadableFileError as error:
        stored_keys = store.list_keys()
        is_new = not stored_keys and not store.manifest_path.exists()
        if is_new or stored_keys.intersection(manifest["cells"]):
            return None
        conflict = f"holds no cell of this study, and {error}"
    else:
        if not (conflict := _describe_conflict(previous, manifest, store.directory)):
            return previous
    raise ValueError(f"out: {store.directory} {conflict}: choose another output directory")


def _describe_conflict(previous: Record, current: Record, directory: Path) -> str:
    """Return how the manifest `previous` is of another study than `current`, or "" if it is not."""
    old, new = previous["study"], current["study"]
    if old["name"] != new["name"]:
        return f"holds the study {old['name']!r}, not {new['name']!r}"
    old_file, new_file = (find_study_file(each, directory) for each in (previous, current))
    if old_file and new_file:
        if not old_file.samefile(new_file) and compute_digest(old) != compute_digest(new):
            return f"holds the study {old['name']!r} of {old_file}, not that of {new_file}"
    elif old["targets"].keys().isdisjoint(new["targets"]):
        return f"holds another study named {old['name']!r}, with the targets {list(old['targets'])}"
    return ""


def find_study_file(manifest: Record, directory: Path) -> Path | None:
    """Return the study file that the manifest of `directory` names, if that file still exists."""
    path = (directory / (manifest.get("study_file") or "")).resolve()
    return path if path.is_file() else None
