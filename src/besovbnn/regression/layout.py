"""Separating the header and data rows of a table from its titles, units, comments and totals."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import dropwhile, islice
from statistics import mode

import pandas as pd

from besovbnn.regression.options import ReadOptions
from besovbnn.regression.rows import SAMPLE_LINE_COUNT, Row
from besovbnn.regression.values import is_text, is_value
from besovbnn.validation import suggest_choice, validate_integer

MAX_ROWS = 2**20
MAX_LISTED_LINES = 5


def format_lines(line_numbers: Iterable[int]) -> str:
    """Return text such as "line 3" or "lines 3, 4"."""
    numbers = list(map(str, line_numbers))
    text = f"line{'s' * (len(numbers) > 1)} {', '.join(numbers[:MAX_LISTED_LINES])}"
    omitted_count = len(numbers) - MAX_LISTED_LINES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def extract_cells(
    rows: list[Row], required: list[str], options: ReadOptions, notes: list[str]
) -> pd.DataFrame:
    """Return the data cells, with the header's names as columns and line numbers as index.

    `required` holds column names, or column numbers from 1. Each decision to skip or pad a row is
    appended to `notes`.
    """
    if not rows:
        raise ValueError("it is empty")
    width = _estimate_width(rows)
    header = _find_header(rows, required, width, options)
    if header is None:
        names = [str(index + 1) for index in range(width)]
        notes.append(f"There is no header, so the columns are 1 to {width}.")
    else:
        names = _get_names(header, required, width, options)
        if header.is_comment:
            notes.append(f"Took the column names from the comment on line {header.line_number}.")
    data = _select_data_rows(rows, header, len(names), options, notes)
    validate_integer("the number of rows", len(data), 0, MAX_ROWS)
    if not data:
        raise ValueError("it has no rows of data")
    if header and all(len(row.cells) == len(names) + 1 and row.cells[-1] for row in data):
        if not (options.row_labels or _has_row_labels(header, data, options)):
            raise ValueError(
                f"line {header.line_number} has {len(names)} names, but line {data[0].line_number} "
                f"has {len(names) + 1} values: add the missing name, give --row-labels if column 1 "
                "holds row labels, or select columns by number"
            )
        notes.append(f"Line {header.line_number} is one name short: took column 1 as row labels.")
        names = ["", *names]
    return _build_frame(data, names, options, notes)


def _estimate_width(rows: list[Row]) -> int:
    """Return the most frequent cell count of the last rows that have values, unlike footnotes."""
    uncommented = [row for row in rows if not row.is_comment] or rows
    sample = list(islice((row for row in uncommented[::-1] if row.has_value), SAMPLE_LINE_COUNT))
    return mode(len(row.cells) for row in sample or uncommented[::-1])


def _get_names(row: Row, required: list[str], width: int, options: ReadOptions) -> list[str]:
    """Return the cells of `row` without a comment sign, in the letter case of `required`."""
    names = row.cells
    if row.is_comment and names[0] not in required:
        if names[0].lstrip("# "):
            names = [names[0].lstrip("# "), *names[1:]]
        elif options.delimiter == "space" or len(names) > width:
            names = names[1:]
    absent = {name.casefold(): name for name in required if name not in names}
    return [name if name in required else absent.get(name.casefold(), name) for name in names]


def _find_header(
    rows: list[Row], required: list[str], width: int, options: ReadOptions
) -> Row | None:
    """Return the row that names the `required` columns, or None if they are column numbers."""
    if options.header == 0:
        return None
    if options.header:
        for row in rows:
            if row.line_number == options.header:
                return row
        raise ValueError(f"--header {options.header} is not the number of a non-empty line")
    if all(name.isdecimal() for name in required):
        return _find_numeric_header(rows, required, width)

    first_row = next((row for row in rows if not row.is_comment), rows[-1])
    candidates: dict[tuple[int, ...], list[Row]] = {}  # by score
    for row in rows:
        if candidates and row.has_value:  # a data row can contain a column's name as a label
            continue
        names = _get_names(row, required, width, options)
        is_above_data = row.line_number < first_row.line_number and first_row.has_value
        if set(required) <= set(names) and (is_above_data or not row.is_comment):
            score = (not row.is_comment, -abs(len(names) - width), sum(map(bool, names)))
            candidates.setdefault(score, []).append(row)
    if not candidates:
        row = next((r for r in rows if not r.is_comment and len(r.cells) == width), first_row)
        names = _get_names(row, required, width, options)
        name = next(name for name in required if name not in names)
        raise ValueError(
            f"unknown column {name!r}: {suggest_choice(name, names)} (line {row.line_number}; "
            "if it is not the header, select columns by number or give --header or --delimiter)"
        )
    header, *ties = candidates[max(candidates)]
    if any(row.cells != header.cells for row in ties):
        lines = format_lines(row.line_number for row in [header, *ties])
        raise ValueError(f"{lines} could each be the header: choose one with --header LINE")
    if header.is_comment:
        # Only rows of units and rules such as "# ---" may follow a commented header.
        comments = rows[rows.index(header) : rows.index(first_row)] or [header]
        widths = {
            len(_get_names(row, required, width, options)) for row in comments if row.has_word
        }
        if widths - {width} or _is_indented_past_first_cell(header, first_row):
            raise ValueError(
                f"line {header.line_number} is a comment that may not name the {width} columns: "
                f"select them by number, from 1, or give --header {header.line_number}"
            )
    return header


def _is_indented_past_first_cell(header: Row, row: Row) -> bool:
    """Return whether the first name in `header` starts to the right of the first cell of `row`."""
    indent = len(header.source) - len(header.source.lstrip("# "))
    first_cell = re.match(r" *\S+(?= )", row.source)
    return first_cell is not None and indent > max(first_cell.end(), len("# "))


def _find_numeric_header(rows: list[Row], required: list[str], width: int) -> Row | None:
    """Decide whether `required` holds column numbers, or names such as "2020"."""
    row = next((row for row in rows if row.has_value and not row.is_comment), rows[0])
    has_names = set(required) <= set(row.cells)
    if has_names and any(int(name) > width for name in required):
        return row
    is_default_pandas_header = width > 1 and row.cells == list(map(str, range(width)))
    if is_default_pandas_header or (has_names and not all(map(is_value, row.cells))):
        raise ValueError(
            f"line {row.line_number} may be a header or data: give --header {row.line_number}, "
            "or --header 0 if there is no header"
        )
    return None


def _select_data_rows(
    rows: list[Row], header: Row | None, width: int, options: ReadOptions, notes: list[str]
) -> list[Row]:
    """Return the rows below `header`, without comments, repeated headers and rows of units."""
    body = [row for row in rows if not header or row.line_number > header.line_number]
    # If every row of values starts with "#", that is part of a label, such as "#ff0000".
    has_hash_labels = all(row.is_comment for row in body if row.has_value)
    data = [
        row
        for row in body
        if options.is_kept(row.line_number)
        or (
            (not row.is_comment or (has_hash_labels and row.has_value and len(row.cells) == width))
            and (not header or row.cells != header.cells)
        )
    ]
    first_values = next((row.cells for row in data if row.has_value), [])

    def is_heading(row: Row) -> bool:
        pairs = zip(row.cells, first_values, strict=False)
        is_misfit = len(row.cells) < width or any(is_text(a) and is_value(b) for a, b in pairs)
        return is_misfit and not row.has_value and not options.is_kept(row.line_number)

    data = list(dropwhile(is_heading, data))
    used_lines = {row.line_number for row in [*data, *filter(None, [header])]}
    if skipped := [row.line_number for row in rows if row.line_number not in used_lines]:
        notes.append(
            f"Skipped {format_lines(skipped)} as titles, units or comments (see --keep-lines)."
        )
    return data


def _has_row_labels(header: Row, data: list[Row], options: ReadOptions) -> bool:
    """Return whether an unnamed column 1 is row labels, as R and pandas write them."""
    labels = [row.cells[0] for row in data]
    is_quoted = all(re.match(r'"[^"]*"\s|"\d+"[,;][^"]', row.source) for row in data)
    is_indented = _is_indented_past_first_cell(header, data[0])
    are_words = all(label[:1].isalpha() for label in labels)
    return (
        len(set(labels)) == len(labels)
        and not header.is_comment
        and (is_quoted or (options.delimiter in ("space", "tab") and (is_indented or are_words)))
    )


def _build_frame(
    data: list[Row], names: list[str], options: ReadOptions, notes: list[str]
) -> pd.DataFrame:
    """Pad short rows. Raise ValueError for a row whose cells cannot be assigned to `names`."""
    width = len(names)
    # If the last column can be empty, an extra empty cell may come from an unquoted delimiter.
    has_empty_last = any(len(row.cells) == width and not row.cells[-1] for row in data)
    for line_number, cells, _ in data:
        is_long = len(cells) > width and any(cells[width - has_empty_last :])
        if is_long or (len(cells) < width and options.delimiter == "space"):
            raise ValueError(
                f"line {line_number} has {len(cells)} values, but there are {width} columns: "
                f"correct it, or give --drop-lines {line_number} or --delimiter"
            )
    if short_lines := [row.line_number for row in data if any(names[len(row.cells) :])]:
        notes.append(f"Too few cells on {format_lines(short_lines)}: took the last as missing.")
    padded = [
        cells if len(cells) == width else (cells + [""] * width)[:width] for _, cells, _ in data
    ]
    return pd.DataFrame(padded, [row.line_number for row in data], names, dtype=str)
