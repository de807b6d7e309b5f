"""The file arguments that `fit` and `predict` share."""

from __future__ import annotations

import argparse
from dataclasses import fields
from pathlib import Path

from besovbnn.regression.options import DECIMAL_MARKS, DELIMITERS, ReadOptions


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the input file, the output directory and one option per field of `ReadOptions`."""
    parser.add_argument("file", metavar="FILE", help="a text table in UTF-8, or an xlsx workbook")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="output directory")
    add = parser.add_argument_group("file options, needed only if FILE is ambiguous").add_argument
    add("--delimiter", choices=DELIMITERS, help="the column delimiter")
    add("--decimal", choices=DECIMAL_MARKS, help="the decimal mark")
    add("--date-format", metavar="FORMAT", help="for dates that are not ISO 8601: %%d/%%m/%%Y")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--header", type=int, metavar="LINE", help="the header's line number, or 0 for no header")
    add("--row-labels", action="store_true", help="column 1 holds labels and has no name")
    add("--skip-rows", type=int, default=0, metavar="N", help="ignore the first N lines")
    add("--drop-lines", default="", metavar="LINES", help="ignore these lines, such as 2-3,12")
    add("--keep-lines", default="", metavar="LINES", help="read these lines as data")


def get_read_options(arguments: argparse.Namespace) -> ReadOptions:
    """Return the file options among the parsed `arguments`."""
    return ReadOptions(*(getattr(arguments, field.name) for field in fields(ReadOptions)))
