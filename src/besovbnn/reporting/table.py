"""A table that renders as plain text, Markdown or LaTeX."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
from tabulate import tabulate

from besovbnn.reporting.latex import CHARACTER_MACRO, Tex, escape_text

TEXT_WIDTH = 100
MAX_UNBROKEN_ROWS = 16  # a longtable with more rows may break across pages
MIN_ROWS_ON_LAST_PAGE = 3

type Row = Sequence[object] | Tex


@dataclass(frozen=True)
class Table:
    """Column `headers` and `rows` of cells, with lines of `title` above and `notes` below.

    In a longtable, a row that is a single `Tex` spans all columns as a group heading.
    """

    headers: Sequence[str]
    rows: Sequence[Row]
    title: Sequence[str] = ()
    notes: Sequence[str] = ()

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, float_format: str = "g") -> Self:
        """Convert the columns of `frame`, with `float_format` for floats. NaN becomes blank."""
        rows = [
            [format_float(cell, float_format) if isinstance(cell, float) else cell for cell in row]
            for row in frame.itertuples(index=False)
        ]
        return cls(list(frame), rows)

    def render_text(self) -> str:
        """Return aligned columns for a terminal."""
        body = tabulate(self.rows, self.headers, "plain", disable_numparse=True)
        notes = "\n".join(textwrap.fill(note, TEXT_WIDTH) for note in self.notes)
        return "\n\n".join(filter(None, ["\n".join(self.title), body, notes]))

    def render_markdown(self) -> str:
        """Return the headers and rows as a GitHub-flavoured Markdown table."""
        rows = [[str(cell).replace("|", r"\|") for cell in row] for row in self.rows]
        return tabulate(rows, self.headers, "github", disable_numparse=True) + "\n"

    def render_tabularx(self, to_latex: Callable[[str], Tex] = escape_text) -> str:
        r"""Return a float for \input, with all text converted by `to_latex`.

        The first two columns are left-aligned, the last one wraps, and the rest are right-aligned.
        """
        header, *body = (_join_cells(row, to_latex) for row in [self.headers, *self.rows])
        column_spec = "ll" + "r" * (len(self.headers) - 3) + r">{\raggedright\arraybackslash}X"
        lines = [
            r"% Needs \usepackage{booktabs,tabularx}",
            r"\begin{table}\centering\small",
            rf"\caption{{{to_latex(' '.join([*self.title, *self.notes]))}}}\smallskip",
            rf"\begin{{tabularx}}{{\linewidth}}{{{column_spec}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabularx}",
            r"\end{table}",
        ]
        if any(r"\besovchar" in line for line in lines):
            lines.insert(1, CHARACTER_MACRO)
        return "\n".join(lines) + "\n"

    def render_longtable(self, label: str, widths: Sequence[float]) -> Tex:
        r"""Return a full-width longtable with \label{besov:`label`}, or "" if there are no rows.

        `widths` are relative. The macros \besovtable, \besovcell and \besovgroup must be defined.
        """
        if not self.rows:
            return Tex()
        group_macro = rf"\besovgroup{{{len(widths)}}}"
        head = [r"\toprule", _join_cells(self.headers), r"\midrule"]
        body: list[str] = []
        for index, row in enumerate(self.rows):
            if isinstance(row, Tex):
                body += [r"\addlinespace"] * bool(body) + [rf"{group_macro}{{{row}}} \\*"]
            else:
                is_near_end = len(self.rows) - index <= MIN_ROWS_ON_LAST_PAGE
                forbids_break = is_near_end or len(self.rows) <= MAX_UNBROKEN_ROWS
                body.append(_join_cells(row) + "*" * forbids_break)
        fractions = [f"{width / sum(widths) - 1e-3:.3f}" for width in widths]
        columns = (rf">{{\besovcell}}p{{\dimexpr{f}\linewidth-2\tabcolsep}}" for f in fractions)
        caption = " ".join(map(escape_text, [*self.title, *self.notes]))
        lines = [
            r"{\besovtable",
            rf"\begin{{longtable}}{{{''.join(columns)}}}",
            rf"\caption{{{caption}}}\label{{besov:{label}}} \\",
            *(*head, r"\endfirsthead"),
            rf"{group_macro}{{Table~\thetable, continued}} \\",
            *(*head, r"\endhead", r"\bottomrule", r"\endlastfoot"),
            *body,
            r"\end{longtable}}",
        ]
        return Tex("\n".join(lines))


def _join_cells(row: Sequence[object], to_latex: Callable[..., Tex] = escape_text) -> str:
    return " & ".join(map(to_latex, row)) + r" \\"


def format_float(value: float, format_spec: str) -> str:
    """Format `value`, or return "" for NaN."""
    return "" if math.isnan(value) else f"{value:{format_spec}}"


def format_estimate(estimate: float, low: float, high: float, format_spec: str = ".2f") -> str:
    """Return text such as "-0.33 [-0.35, -0.31]", without the parts that are NaN."""
    if math.isnan(estimate) or math.isnan(low):
        return format_float(estimate, format_spec)
    return f"{estimate:{format_spec}} [{low:{format_spec}}, {high:{format_spec}}]"
