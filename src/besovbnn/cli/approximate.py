"""`besovbnn approximate`: the error of explicit ReLU networks against their complexity."""

from __future__ import annotations

import argparse
from functools import partial

from besovbnn.baselines.approximation import approximation_errors, fit_approximation_slopes
from besovbnn.cli.target_options import add_target_arguments, build_target
from besovbnn.reporting.figures import style
from besovbnn.reporting.figures.targets import draw_approximation
from besovbnn.reporting.staging import is_unedited_table, stage_report
from besovbnn.reporting.table import Table
from besovbnn.studies.analysis.discovery import Approximation, remove_out_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    parser.add_argument("--complexities", nargs="+", type=int, metavar="N", help="from 8 to 4096")


def main(arguments: argparse.Namespace) -> int:
    """Print the errors and their slopes. With --out, also write them and their figure."""
    target = build_target(arguments)
    stem, is_unedited = "approximation", partial(is_unedited_table, "errors")
    with stage_report(arguments.out, "approximate", stem, [".json", ".csv"], is_unedited) as stage:
        errors, space = approximation_errors(target, arguments.complexities), target.space
        assert space is not None  # approximation_errors rejects a target without a space
        print(Table.from_frame(errors, ".3g").render_text())
        for scheme, slope in fit_approximation_slopes(errors).items():
            print(
                f"{scheme} slope {slope:.2f}, against -s/d = {-space.effective_s / space.dim:.2f}"
            )
        if stage:
            with style.use_journal_style():
                figure = draw_approximation(target.name, space, errors, arguments.width)
                style.save_figure(figure, stage / stem)
            command = remove_out_option(arguments.argv)
            Approximation(stage, target.name, space, target.extremal, errors, command).write_files()
    return 0
