"""`besovbnn dropout`: the convergence of MC dropout to its Gaussian limit."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from besovbnn.reporting.figures import style
from besovbnn.reporting.figures.dropout import draw_dropout_limit
from besovbnn.reporting.staging import is_unedited_table, stage_report
from besovbnn.reporting.table import Table
from besovbnn.studies.analysis.discovery import DropoutLimit, remove_out_option
from besovbnn.studies.dropout import (
    DEFAULT_KEEP_PROBABILITY,
    DEFAULT_WIDTHS,
    MAX_WIDTH,
    dropout_limit,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = f"hidden units, up to {MAX_WIDTH}"
    parser.add_argument(
        "--widths", nargs="+", type=int, default=DEFAULT_WIDTHS, metavar="N", help=summary
    )
    parser.add_argument(
        "--keep", type=float, default=DEFAULT_KEEP_PROBABILITY, help="a unit's keep probability"
    )
    parser.add_argument("--replicates", type=int, default=5, help="networks per case and width")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, metavar="DIR", help="for the table and the figure")


def main(arguments: argparse.Namespace) -> int:
    """Print the means over the replicates. With --out, also write the table and its figure."""
    is_unedited = partial(is_unedited_table, "table")
    with stage_report(arguments.out, "dropout", "dropout", [".json", ".csv"], is_unedited) as stage:
        table = dropout_limit(
            arguments.widths, arguments.keep, arguments.replicates, arguments.seed
        )
        groups = table.groupby(["case", "width"], sort=False, as_index=False)
        means = groups[["distance", "bound", "lindeberg"]].mean()
        print(Table.from_frame(means, ".3f").render_text())
        if stage:
            with style.use_journal_style():
                style.save_figure(draw_dropout_limit(table, "double"), stage / "dropout")
            DropoutLimit(stage, table, remove_out_option(arguments.argv)).write_files()
    return 0
