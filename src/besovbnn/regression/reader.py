"""Reading the numeric and date columns of a table file."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from besovbnn.regression.layout import extract_cells, format_lines
from besovbnn.regression.options import ReadOptions
from besovbnn.regression.rows import normalise_text, read_rows
from besovbnn.regression.values import MISSING_MARKERS, is_value, parse_dates, parse_numbers
from besovbnn.validation import validate_choice, validate_integer

MAX_BYTES = 2**26
UNNAMED_COLUMN = re.compile(r"|rownames|Unnamed: \d+|\.\.\.\d+")  # row labels of R and pandas
IDENTIFIER_NAME = re.compile(
    r".*[a-z]I[Dd]|(?i:#|(.*[ _.])?id|idx|index|(row|record|obs|no|nr)\.?( ?n(o|umber))?)"
)
# As spreadsheets label them, in English, German, French, Spanish, Italian and Dutch.
TOTAL_LABEL = (
    r"(?:sub-?|grand )?tota(?:l[es]?|al)|sum(?:me|a)?|somm[ae]|(?:ins)?gesamt(?:ergebnis)?"
)
STATISTIC_LABEL = (
    r"mean|average|avg|median|sd|std|min(?:imum)?|max(?:imum)?"
    r"|mittelwert|durchschnitt|moyenne|promedio|media|gemiddelde"
)
MAX_STATISTIC_ROWS = 6  # at the end of a table; above them, "SD" is South Dakota
MIN_SUMMED_ROWS = 7  # with fewer, a data row can equal the column sums by chance
USUAL_DECIMAL_MARKS: dict[str | None, str] = {"comma": "point", "semicolon": "comma"}


class Table(NamedTuple):
    """The result of `read_table`."""

    values: pd.DataFrame  # floats and dates, indexed by data row from 1
    notes: list[str]  # for the user: each row and column that was omitted, and why
    options: ReadOptions  # with the detected delimiter, decimal mark and sheet


def read_table(
    path: str | os.PathLike[str],
    required: Sequence[str],
    options: ReadOptions | None = None,
    *,
    optional: Sequence[str] = (),
    include_others: bool = False,
    fitted_options: ReadOptions | None = None,
) -> Table:
    """Read selected columns of a delimited text file or an xlsx workbook.

    Parameters
    ----------
    path : path
        The file.
    required : sequence of str
        Column names, or column numbers from 1. A row that lacks one of their values is dropped.
    options : ReadOptions, optional
        The user's options.
    optional : sequence of str
        Columns that are read if they exist, and may have missing values.
    include_others : bool
        Also require every other column, except labels and identifiers.
    fitted_options : ReadOptions, optional
        How the training file was read. It supplies the formats that this file leaves ambiguous.

    Raises
    ------
    ValueError
        If the file is malformed or ambiguous. The message names the line and the resolving option.
    """
    path, required = Path(path), [normalise_text(name).strip() for name in required]
    options, fitted, notes = options or ReadOptions(), fitted_options or ReadOptions(), list[str]()
    options = replace(
        options,
        date_format=options.date_format or fitted.date_format,
        row_labels=options.row_labels or fitted.row_labels,
    )
    if fitted.decimal == "comma" and required[0].isdecimal():  # no header: "1,5" is one number
        options = replace(options, delimiter=options.delimiter or fitted.delimiter)
    try:
        validate_integer("its size in bytes", path.stat().st_size, 0, MAX_BYTES)
        rows, options = read_rows(path, required[0], options)
        cells = extract_cells(rows, required, options, notes)
        cells = cells.mask(cells.apply(lambda column: column.str.lower()).isin(MISSING_MARKERS))
        names = [validate_choice("column", name, cells.columns) for name in required]
        if include_others:
            names += _select_features(cells.drop(columns=names), options, notes)
        _reject_summary_labels(cells.drop(columns=names), options)
        cells = cells[[*names, *(name for name in optional if name in cells)]]
        if cells.columns.has_duplicates:
            raise ValueError(
                f"the column {cells.columns[cells.columns.duplicated()][0]!r} appears twice"
            )
        values, options = _parse_cells(cells, options, fitted)
        _reject_column_sums(values, options)
        return Table(_drop_incomplete_rows(values, names, notes), notes, options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _select_features(cells: pd.DataFrame, options: ReadOptions, notes: list[str]) -> list[str]:
    """Return the names of the default features, and note each column that is left out."""
    features, identifiers = [], []
    for name, column in cells.items():
        present = column.dropna()
        if UNNAMED_COLUMN.fullmatch(name):
            notes += ["Left out a column that has no name."] * (not present.empty)
        elif present.empty or (
            _is_label_column(present) and parse_dates(present, options.date_format) is None
        ):
            notes.append(f"Left out the column {name!r}, which has no numbers or ISO dates.")
        elif (
            IDENTIFIER_NAME.fullmatch(name) and present.is_unique and present.str.isdecimal().all()
        ):
            identifiers.append(name)
        else:
            features.append(name)
    if not features:
        return identifiers
    notes += [f"Left out the row identifier {name!r} (see --features)." for name in identifiers]
    counters = [list(map(str, range(start, start + len(cells)))) for start in (0, 1)]
    for name, column in cells.items():
        if len(features) > 1 and name in features and column.tolist() in counters:
            notes.append(f"The feature {name!r} counts the rows (see --features).")
    return features


def _is_label_column(cells: pd.Series) -> bool:
    """Return whether `cells` has no values, and mostly starts with letters, unlike "$5"."""
    return not any(map(is_value, cells)) and 2 * cells.str[0].str.isalpha().sum() >= len(cells)


def _parse_cells(
    cells: pd.DataFrame, options: ReadOptions, fitted: ReadOptions
) -> tuple[pd.DataFrame, ReadOptions]:
    """Return the values of `cells`, and `options` with their decimal mark."""
    columns = [column.dropna() for _, column in cells.items() if column.notna().any()]
    parsed = {column.name: parse_dates(column, options.date_format) for column in columns}
    numeric_columns = [column for column in columns if parsed[column.name] is None]
    # The stored decimal mark is no evidence about a file with the delimiter of another locale.
    usual_mark = USUAL_DECIMAL_MARKS.get(options.delimiter, fitted.decimal)
    is_same_locale = options.delimiter == fitted.delimiter or usual_mark == fitted.decimal
    default = fitted.decimal if is_same_locale else None
    numbers, decimal = parse_numbers(numeric_columns, options, default)
    parsed |= {column.name: column for column in numbers}
    return pd.DataFrame(parsed).reindex_like(cells), replace(options, decimal=decimal)


def _reject_summary_labels(cells: pd.DataFrame, options: ReadOptions) -> None:
    """Reject rows labelled "Total" or "Mean". A repeated "Average" is taken as a category."""
    for _, column in cells.items():
        labels = column.str.lower().str.rstrip(":")
        is_summary = labels.str.fullmatch("totals? .*|.* total")
        is_summary |= labels[-MAX_STATISTIC_ROWS:].str.fullmatch(STATISTIC_LABEL)
        is_summary = is_summary & ~labels.duplicated(keep=False) | labels.str.fullmatch(TOTAL_LABEL)
        for line_number, label in column[is_summary].items():
            _reject_summary_row(line_number, f"is labelled {label!r}", options)


def _reject_column_sums(values: pd.DataFrame, options: ReadOptions) -> None:
    """Reject a row that equals the sum of the other rows, up to rounding, in every column."""
    numbers = values.select_dtypes(float)
    if len(numbers) > MIN_SUMMED_ROWS and numbers.shape[1] > 1:
        with np.errstate(over="ignore", invalid="ignore"):
            is_sum = (numbers.sum() - 2 * numbers).abs() < 1e-3 * numbers.abs()
        for line_number in values.index[is_sum.all(axis=1)]:
            _reject_summary_row(line_number, "equals the sum of the other rows", options)


def _reject_summary_row(line_number: int, evidence: str, options: ReadOptions) -> None:
    if not options.is_kept(line_number):
        raise ValueError(
            f"line {line_number} {evidence}: give --drop-lines {line_number} if it is a summary, "
            f"or --keep-lines {line_number} if it is data"
        )


def _drop_incomplete_rows(values: pd.DataFrame, names: list[str], notes: list[str]) -> pd.DataFrame:
    """Number the rows from 1, and drop those that lack a value in the columns `names`."""
    is_missing = values[names].isna()
    is_incomplete = is_missing.any(axis=1).to_numpy()
    if is_missing.all().any():
        raise ValueError(f"the column {is_missing.all().idxmax()!r} has no values")
    if is_incomplete.all():
        raise ValueError("every row has a missing value")
    if is_incomplete.any():
        counts = ", ".join(f"{name}: {count}" for name, count in is_missing.sum().items() if count)
        notes.append(
            f"Dropped {is_incomplete.sum()} of {len(values)} rows with missing values ({counts}): "
            f"{format_lines(values.index[is_incomplete])}."
        )
    return values.set_axis(pd.RangeIndex(1, len(values) + 1))[~is_incomplete]
