"""The resources with which one cell is evaluated."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

type StatusCallback = Callable[[str, str], None]  # receives a cell's key and its status text


class Resources(NamedTuple):
    """The keyword arguments of `fit` that an executor chooses, and a study file does not."""

    device: str = "auto"
    threads: int = 1
    progress: bool | Callable[[str], None] = False
    checkpoint: Path | None = None


def create_resources(
    key: str,
    device: str,
    threads: int,
    checkpoint_root: Path | None,
    report_status: StatusCallback | None,
) -> Resources:
    """Return resources with which the cell `key` saves checkpoints in `checkpoint_root / key`."""
    progress = partial(report_status, key) if report_status else False
    return Resources(device, threads, progress, checkpoint_root / key if checkpoint_root else None)
