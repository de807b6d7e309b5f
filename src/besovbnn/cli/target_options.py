"""The target and output options that `smoothness` and `approximate` share."""

from __future__ import annotations

import argparse
from pathlib import Path

from besovbnn.reporting.figures import style
from besovbnn.studies.target_spec import parse_target_spec
from besovbnn.targets import CLASSICAL, KINDS, Target

TARGET_KEYS = ("s", "p", "q", "dim", "kind", "classical", "function")


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--s", type=float, help="the target's smoothness")
    parser.add_argument("--p", type=float, help="default: inf")
    parser.add_argument("--q", type=float, help="default: inf")
    parser.add_argument("--dim", type=int, help="default: 1")
    parser.add_argument("--kind", choices=KINDS, help="of a random wavelet target")
    parser.add_argument("--seed", type=int, help="of a random wavelet target (default: 0)")
    parser.add_argument("--classical", choices=CLASSICAL, help="a named function instead")
    parser.add_argument("--function", metavar="FILE.py:NAME", help="a Python function instead")
    parser.add_argument("--out", type=Path, metavar="DIR", help="for the table and the figure")
    parser.add_argument("--width", default="double", help="single, text, double or inches")


def build_target(arguments: argparse.Namespace) -> Target:
    """Validate the options, and build the target as a study does from the same keys."""
    style.parse_width(arguments.width)
    options = {key: value for key in TARGET_KEYS if (value := getattr(arguments, key)) is not None}
    if arguments.seed is not None:
        options["seeds"] = [arguments.seed]
    spec = parse_target_spec(arguments.function or "target", options, Path())
    return spec.build(spec.seeds[0])
