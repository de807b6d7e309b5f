"""`besovbnn smoothness`: estimate the Besov smoothness and norm of a target."""

from __future__ import annotations

import argparse
import functools
import math
from pathlib import Path

import pandas as pd

from besovbnn.cli.target_options import add_target_arguments, build_target
from besovbnn.reporting.figures import style
from besovbnn.reporting.figures.targets import draw_smoothness
from besovbnn.reporting.staging import has_text, stage_report
from besovbnn.reporting.table import Table
from besovbnn.targets.smoothness import measure_smoothness

POWERS = (1, 2, math.inf)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    parser.add_argument(
        "--powers", nargs="+", type=float, default=POWERS, metavar="P", help="default: 1 2 inf"
    )


def main(arguments: argparse.Namespace) -> int:
    """Print the estimates for each p. Return 1 if they contradict the target's stated space."""
    target = build_target(arguments)
    space = target.space
    powers = sorted({*arguments.powers, *([space.p] if space else [])})
    measure_at = functools.cache(functools.partial(measure_smoothness, target))

    def build_frame() -> pd.DataFrame:
        rows = [(p, measure_at(p).estimate, measure_at(p).modulus_estimate) for p in powers]
        return pd.DataFrame(rows, columns=["p", "s_wavelet", "s_modulus"])

    def is_unedited(path: Path) -> bool:
        return has_text(path, build_frame().to_csv(index=False))

    with stage_report(arguments.out, "smoothness", "smoothness", [".csv"], is_unedited) as stage:
        print(Table.from_frame(build_frame(), ".2f").render_text())
        if stage:
            with style.use_journal_style():
                figure = draw_smoothness(target.name, [*map(measure_at, powers)], arguments.width)
                style.save_figure(figure, stage / "smoothness")
            build_frame().to_csv(stage / "smoothness.csv", index=False)
    if space is None:
        return 0
    is_contradicted = measure_at(space.p).contradicts(space.effective_s)
    verdict = "contradicted" if is_contradicted else "not contradicted"
    print(
        f"s = {space.format_s()}, p = {space.p:g}, q = {space.q:g}: {verdict}; "
        f"norm {measure_at(space.p).norm(space.effective_s, space.q):.3g} at the grid's resolution"
    )
    return int(is_contradicted)
