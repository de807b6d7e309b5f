"""Fixtures of the reporting tests: a stored study of baselines, and the command line."""

import shutil
from pathlib import Path

import pytest

import besovbnn as bb
from besovbnn.cli import main
from tests.support.studies import create_small_study

SPECIAL_LABEL = r"[a_b] 5% & #1 \é $x^2$ ~{ßβЖ@"


def run_command(*arguments):
    """Run the command line in this process, and return its exit status."""
    return main(list(map(str, arguments)))


def run_small_study(out, **settings):
    """Run a study of baselines in this process, with `settings` in place of the defaults."""
    return bb.run_study(create_small_study(**settings), out, workers=1, progress=False)


@pytest.fixture(scope="session")
def shared_study_directory(tmp_path_factory):
    """Read-only results whose names contain characters that are special in LaTeX."""
    directory = tmp_path_factory.mktemp("stored") / "a_b%"
    methods = {"kernel": {"bandwidth": 0.03}, SPECIAL_LABEL: {"kind": "wavelet"}}
    targets = {"W" * 60: {"s": 1, "levels": 8}}
    run_small_study(directory, name=SPECIAL_LABEL, methods=methods, targets=targets)
    return directory


@pytest.fixture
def study_directory(shared_study_directory, tmp_path):
    """A copy of `shared_study_directory` that a test may modify."""
    return Path(shutil.copytree(shared_study_directory, tmp_path / shared_study_directory.name))
