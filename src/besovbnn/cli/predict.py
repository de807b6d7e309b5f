"""`besovbnn predict FIT_DIR FILE --out DIR`."""

from __future__ import annotations

__lazy_modules__ = ["besovbnn.regression.model", "besovbnn.regression.reader", "besovbnn.reporting"]

import argparse

from besovbnn.cli.table_options import add_table_arguments, get_read_options
from besovbnn.outputs import stage_outputs
from besovbnn.regression.model import Model
from besovbnn.regression.reader import read_table
from besovbnn.reporting import data_fit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT_DIR", help="a directory written by `fit`")
    add_table_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    """Write predictions for the table, and score the rows that also have the target."""
    with stage_outputs(arguments.out, "predict", [data_fit.PREDICTIONS_FILE]) as staging_directory:
        model = Model.load(arguments.fit)
        features = model.features or [str(index + 1) for index in range(len(model.scaling.low))]
        data, notes, _ = read_table(
            arguments.file,
            features,
            get_read_options(arguments),
            optional=[model.target],
            fitted_options=model.read_options,
        )
        data_fit.write_predictions(staging_directory, data, model.summary(data[features]))
    print(*notes, *data_fit.describe_fit(model), sep="\n")
    is_outside = (abs(model.scale_features(data[features]) - 0.5) > 0.5).any(axis=1)
    if is_outside.any():
        print(f"{is_outside.sum()} of {len(data)} rows lie outside the range fitted: extrapolated.")
    if model.target in data and len(observed := data.dropna()):
        scores = model.scores(observed[features], observed[model.target])
        print(data_fit.format_scores(scores, f"the {len(observed)} rows that have {model.target}"))
    print(f"Wrote {arguments.out / data_fit.PREDICTIONS_FILE}")
    return 0
