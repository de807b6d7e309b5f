"""`besovbnn run STUDY`: run or resume a study, and write its tables and figures."""

from __future__ import annotations

__lazy_modules__ = [
    "besovbnn.reporting.figures.study",
    "besovbnn.reporting.terminal",
    "besovbnn.studies.runner",
]

import argparse

from besovbnn.reporting.figures.study import check_figure_destination, refresh_figures
from besovbnn.reporting.terminal import format_study_summary
from besovbnn.studies.runner import open_study_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "study",
        metavar="STUDY",
        help="a TOML file, a manifest.json, or a bundled study: quick, ...",
    )
    parser.add_argument("--out", metavar="DIR", help="the results directory (default: out/NAME)")
    add_machine_arguments(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the cells on a Dask cluster")


def add_machine_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --device and --workers, which `run` and `verify` share."""
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="local processes (default: one per core)"
    )


def main(arguments: argparse.Namespace) -> int:
    """Return the exit status: 1 if a cell failed, else 0. An unconverged cell is not a failure."""
    options = arguments.device, arguments.workers, arguments.scheduler
    with open_study_run(arguments.study, arguments.out, *options) as run:
        check_figure_destination(run.store.directory, run.manifest["study"])
        results = run.compute_results()
        print(format_study_summary(results), flush=True)
        refresh_figures(results)
    print(
        f"\nComputed {results.computed} of {len(results.records)} cells. "
        f"Tables and figures are in {results.folder}"
    )
    return 1 if results.manifest["failed"] else 0
