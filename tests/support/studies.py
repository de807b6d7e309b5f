"""Small studies, and helpers that inspect output directories and wait for other processes."""

import sys
import time

import pandas as pd

import besovbnn as bb

BESOVBNN = [sys.executable, "-m", "besovbnn"]

# If the environment variable BLOCKED_FILE is set, a cell with n = 32 creates that file and blocks.
BLOCKING_FUNCTION = """
import os, pathlib, time
import numpy as np

def wave(x):
    if len(x) == 32 and "BLOCKED_FILE" in os.environ:
        pathlib.Path(os.environ["BLOCKED_FILE"]).touch()
        time.sleep(300)
    return np.sin(6 * x[:, 0])
"""
BLOCKING_STUDY = """
sizes = [32, 64, 128]
replicates = 4

[targets.wave]
function = "wave.py:wave"
s = 2

[methods.kernel]
bandwidth = 0.05
"""


def create_small_study(**overrides):
    """Return the settings of a quick study with 12 cells of baseline methods."""
    return {
        "sizes": [64, 128, 256],
        "replicates": 2,
        "targets": {"dense": {"s": 1, "levels": 8}},
        "methods": {"kernel": {"bandwidth": 0.03}, "wavelet": {}},
    } | overrides


def create_tiny_study(**overrides):
    """Return the settings of a study with 2 cells and a target that is quick to build."""
    targets = {"line": {"function": _get_first_coordinate}}
    return create_small_study(sizes=[32], replicates=1, targets=targets) | overrides


def _get_first_coordinate(x):
    return x[:, 0]


def write_blocking_study(directory):
    """Write `BLOCKING_STUDY` and its target function into `directory`, and return its path."""
    (directory / "wave.py").write_text(BLOCKING_FUNCTION)
    (directory / "gated.toml").write_text(BLOCKING_STUDY)
    return directory / "gated.toml"


def run_serially(study, out, **options):
    return bb.run_study(study, out, **{"workers": 1, "progress": False} | options)


def read_cell_table(directory):
    """Return cells.csv as text, without the timings."""
    return pd.read_csv(directory / "cells.csv", dtype=str).drop(columns="seconds").to_csv()


def read_directory_contents(directory):
    """Return the bytes of every file below `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def wait_until(predicate, timeout=90):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
