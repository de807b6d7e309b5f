"""`besovbnn plot RESULTS_DIR`."""

from __future__ import annotations

__lazy_modules__ = ["besovbnn.reporting.figures.study"]

import argparse

from besovbnn.reporting.figures.study import plot_study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS_DIR", help="a directory written by `run`")
    parser.add_argument("--out", metavar="DIR", help="output directory (default: RESULTS_DIR)")
    parser.add_argument("--methods", nargs="+", metavar="LABEL", help="default: all")
    parser.add_argument("--targets", nargs="+", metavar="LABEL", help="default: all")
    parser.add_argument(
        "--sizes", nargs="+", type=int, metavar="N", help="sample sizes of fits and traces"
    )
    metrics = ["distance", "radius", "error", "error_l2", "error_sup"]
    parser.add_argument("--metric", choices=metrics, default="distance")
    parser.add_argument(
        "--width",
        default="double",
        help="single (3.4 in), text (5.5 in), double (7 in; the default), or a number of inches",
    )


def main(arguments: argparse.Namespace) -> int:
    """Write the figures, and print their paths."""
    names = ("methods", "targets", "sizes", "metric", "width")
    options = {name: getattr(arguments, name) for name in names}
    print(*plot_study(arguments.results, arguments.out, **options), sep="\n")
    return 0
