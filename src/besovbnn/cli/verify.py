"""`besovbnn verify RESULTS_DIR`: recompute a sample of stored cells, and compare them."""

from __future__ import annotations

__lazy_modules__ = ["besovbnn.reporting.terminal", "besovbnn.studies.verification"]

import argparse

from besovbnn.cli.run import add_machine_arguments
from besovbnn.reporting.terminal import format_verification_summary
from besovbnn.studies.verification import verify_results

EXIT_CODES = {"identical": 0, "agrees": 0, "differs": 1, "undecided": 3}  # 2 is bad input


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 all agree, 1 a cell differs, 2 bad input, 3 undecided."
    parser.add_argument("results", metavar="RESULTS_DIR", help="a directory written by `run`")
    parser.add_argument(
        "--cells",
        type=int,
        default=8,
        metavar="K",
        help="number of cells to recompute (default: 8)",
    )
    parser.add_argument(
        "--seconds", type=float, default=60, help="skip cells that took longer (default: 60)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="seed for the choice of cells (default: 0)"
    )
    parser.add_argument("--study", metavar="FILE", help="needed if the study runs your own code")
    add_machine_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    """Return the exit status for the worst outcome of any cell."""
    names = ("cells", "seconds", "seed", "study", "device", "workers")
    options = {name: getattr(arguments, name) for name in names}
    verification = verify_results(arguments.results, **options)
    print(format_verification_summary(verification))
    return EXIT_CODES[verification.outcome]
