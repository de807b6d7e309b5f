"""Conversion of text cells to numbers and dates.

The index of each data frame and series here holds line numbers, for error messages.
"""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from besovbnn.regression.options import DECIMAL_MARKS, ReadOptions

MISSING_MARKERS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", ".", "?"}
MISSING_MARKERS |= {"-", "\N{EN DASH}", "\N{EM DASH}"}


def _build_number_pattern(decimal: str, grouping: str) -> str:
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping} '\u2019][0-9]{{3}})+)"
    mantissa = rf"(?:{integer}(?:[{decimal}][0-9]+|\.)?|[{decimal}][0-9]+)"
    return rf"[+-]?{mantissa}(?:[eE][+-]?[0-9]+)?"


PATTERNS = {"point": _build_number_pattern(".", ","), "comma": _build_number_pattern(",", ".")}
NUMBER = re.compile("|".join(PATTERNS.values()))
ISO_DATE = re.compile(r"\d{4}[-/]\d\d?([-/]\d\d?([T ]\d.*)?)?")
UTC_OFFSET = r"[T ]\d.*[Z+-]"


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, with either decimal mark, or an ISO 8601 date."""
    return bool(NUMBER.fullmatch(cell) or ISO_DATE.fullmatch(cell))


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a value nor a missing-value marker."""
    return cell.lower() not in MISSING_MARKERS and not is_value(cell)


def parse_dates(column: pd.Series, date_format: str | None) -> pd.Series | None:
    """Return the UTC dates in `column`, or None if it is not a date column.

    `column` has no missing cells. `date_format` is tried first, and then ISO 8601.
    """
    if date_format:
        dates = pd.to_datetime(column, format=date_format, utc=True, errors="coerce")
        if dates.notna().all():
            return dates.dt.tz_localize(None)
        # A few values of a numeric column can match a format such as "%Y" by chance.
        if dates.notna().mean() > (0.5 if NUMBER.fullmatch(column.iloc[0]) else 0):
            _reject_cells(column[dates.isna()], f"does not match --date-format {date_format}")
    if not ISO_DATE.fullmatch(column.iloc[0]):
        return None
    dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    is_invalid = dates.isna() | ~column.str.fullmatch(ISO_DATE)
    _reject_cells(column[is_invalid], "is not an ISO 8601 date: correct it, or give --date-format")
    has_offset = column.str.contains(UTC_OFFSET)
    if has_offset.any():
        _reject_cells(column[~has_offset], "has no UTC offset, unlike other dates: add it")
        return dates
    return dates.dt.tz_localize(None)


def parse_numbers(
    columns: list[pd.Series], options: ReadOptions, default: str | None
) -> tuple[list[pd.Series], str | None]:
    """Return the numbers in `columns`, which have no missing cells, and their decimal mark.

    If either mark can parse every cell, as with "1,250", the mark is `default`. Without a default,
    it is "point" unless commas or a semicolon delimiter suggest otherwise. It is None if neither
    `options` nor any number has one.
    """
    mismatches = {
        mark: [column[~column.str.fullmatch(pattern)] for column in columns]
        for mark, pattern in PATTERNS.items()
    }
    for point_cells, comma_cells in zip(*mismatches.values(), strict=True):
        _reject_cells(
            point_cells[point_cells.index.isin(comma_cells.index)],
            "is not numeric or an ISO date: correct it, or use --features, --drop-lines or "
            "--date-format",
        )
    counts = {mark: sum(map(len, cells)) for mark, cells in mismatches.items()}
    if options.decimal or any(counts.values()):
        decimal = options.decimal or min(counts, key=counts.__getitem__)
        for cells in mismatches[decimal]:
            _reject_cells(cells, f"does not fit --decimal {decimal}")
    elif any(column.str.contains("[,.][0-9]").any() for column in columns):
        decimal = default or "point"
        for column in [] if default else columns:
            _reject_cells(
                column[
                    column.str.contains("[,.][0-9]" if options.delimiter == "semicolon" else ",")
                ],
                "could have decimals or thousands: give --decimal point or --decimal comma",
            )
    else:
        decimal = None
    return [_convert_numbers(column, decimal or "point") for column in columns], decimal


def _convert_numbers(column: pd.Series, decimal: str) -> pd.Series:
    # One substitution in the joined cells is several times faster than one per cell.
    digits = re.sub(rf"[^0-9eE+\-\n{DECIMAL_MARKS[decimal]}]", "", "\n".join(column.tolist()))
    numbers = pd.Series(
        map(float, digits.replace(",", ".").split()), column.index, name=column.name
    )
    _reject_cells(column[np.isinf(numbers)], "is too large for a 64-bit float")
    return numbers


def _reject_cells(cells: pd.Series, reason: str) -> None:
    """Raise ValueError for the first of `cells`, if there is one."""
    if len(cells):
        location = f"line {cells.index[0]}, column {cells.name!r}"
        raise ValueError(f"{location}: {cells.iloc[0][:40]!r} {reason}")
