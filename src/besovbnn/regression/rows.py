"""Splitting a text file or an xlsx workbook into rows of text cells."""

from __future__ import annotations

import io
import re
import unicodedata
import zipfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from besovbnn.regression.options import DECIMAL_MARKS, DELIMITERS, ReadOptions
from besovbnn.regression.values import is_text, is_value
from besovbnn.validation import validate_choice, validate_integer

MAX_CELLS = 2**25
# The layout is detected from this many final lines, because a preamble can have any length.
SAMPLE_LINE_COUNT = 9
COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # excludes spreadsheet errors such as #DIV/0!
# pandas pads short rows, so this private-use character is appended to mark each row's last field.
TERMINATOR = "\ue000"


class Row(NamedTuple):
    """A non-empty row. `source` is its first line as written, with any quotes and indentation."""

    line_number: int
    cells: list[str]
    source: str

    @property
    def has_value(self) -> bool:
        return any(map(is_value, self.cells))

    @property
    def has_word(self) -> bool:
        return any(map(str.isalpha, self.source))

    @property
    def is_comment(self) -> bool:
        return "#" in self.source and bool(COMMENT.match(self.source))


def normalise_text(text: str) -> str:
    """Return `text` in Unicode NFC, with ASCII spaces and minus signs."""
    return unicodedata.normalize("NFC", text).translate({0xA0: " ", 0x202F: " ", 0x2212: "-"})


def read_rows(path: Path, name: str, options: ReadOptions) -> tuple[list[Row], ReadOptions]:
    """Return the rows of the table with the column `name`, and `options` with detected fields."""
    if zipfile.is_zipfile(path):
        return _read_workbook(path, name, options)
    try:
        lines = normalise_text(path.read_text(encoding="utf-8-sig")).split("\n")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text or an xlsx workbook: save it as CSV UTF-8") from None
    lines = ["" if options.is_dropped(number) else line for number, line in enumerate(lines, 1)]
    delimiter = options.delimiter or _detect_delimiter(lines, name)
    # The delimiter of a single column is reported as None.
    return _split_lines(lines, DELIMITERS[delimiter or "tab"], options), replace(
        options, delimiter=delimiter
    )


def _read_workbook(path: Path, name: str, options: ReadOptions) -> tuple[list[Row], ReadOptions]:
    try:
        frames = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (OSError, KeyError, SyntaxError, zipfile.BadZipFile) as error:
        raise ValueError(f"it is a zip archive, but not an xlsx workbook ({error})") from None
    sheets = {
        sheet: [
            Row(number, cells, cells[0])
            for number, cells in enumerate(
                frame.fillna("").map(_format_cell, decimal=options.decimal).to_numpy().tolist(), 1
            )
            if any(cells) and not options.is_dropped(number)
        ]
        for sheet, frame in frames.items()
    }
    matches = [
        sheet
        for sheet, rows in sheets.items()
        if any(cell.casefold() == name.casefold() for row in rows for cell in row.cells)
    ]
    if len(matches) > 1 and not options.sheet:
        raise ValueError(f"the sheets {matches} all contain {name!r}: choose one with --sheet")
    sheet = validate_choice("sheet", options.sheet or [*matches, *sheets][0], sheets)
    return sheets[sheet], replace(options, sheet=sheet)


def _format_cell(value: object, decimal: str | None) -> str:
    """Return a cell as text. A float never has 3 decimals, which could be read as grouping."""
    if isinstance(value, float):
        text = re.sub(r"(\.\d{3})$", r"\g<1>0", str(value))
        return text.replace(".", DECIMAL_MARKS[decimal or "point"])
    return normalise_text(str(value)).strip()


def _detect_delimiter(lines: list[str], name: str) -> str | None:
    """Return the first of `DELIMITERS` that separates the column `name` from another in the header.

    Failing that, return the first that most of the last lines contain, or None for a single column.
    """
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not COMMENT.match(line)] or lines
    unquoted = [line.strip('" ').casefold() for line in lines[:100]]
    if any(line == name.casefold() and not is_text(after) for line, after in pairwise(unquoted)):
        return None
    headers = [
        (line, after)
        for line, after in pairwise(map(str.casefold, lines))
        if name.casefold() in line and not name.isdecimal()
    ]
    for delimiter, character in list(DELIMITERS.items())[:-1]:
        for line, after in headers:
            cells = [cell.strip('" ') for cell in line.split(character)]
            if name.casefold() in cells and after.count(character) >= len(cells) - 1 > 0:
                return delimiter
    sample = [re.sub('"[^"]*"', "0", line) for line in lines[-SAMPLE_LINE_COUNT:]]
    name_pattern = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE)
    indices = [index for index, line in enumerate(sample[:-1]) if name_pattern.search(line)]
    sample = sample[min(indices, default=0) :]  # omit the titles above a short table
    for delimiter, character in DELIMITERS.items():
        matches = [line for line in sample if character in line.strip(" ")]
        if delimiter == "comma":  # in "1,5 2,5" it is a decimal mark
            matches = [
                line for line in matches if len(line.split()) < 2 or any(map(is_text, line.split()))
            ]
        if 2 * len(matches) >= len(sample):
            return delimiter
    return "space" if any(len(line.split()) > 1 for line in sample) else None


def _split_lines(lines: list[str], delimiter: str, options: ReadOptions) -> list[Row]:
    """Tokenise `lines`. Raise ValueError if a stray quote joins several rows into one cell."""
    suffix = delimiter + TERMINATOR
    # An unpaired quote in a comment is discarded. The last line closes any other open quote.
    records = [
        line.replace('"', "") if COMMENT.match(line) and line.count('"') % 2 else line
        for line in [*lines, 'end"']
    ]
    if delimiter == " ":
        records = [record.replace("\t", " ").strip() for record in records]
    max_field_count = max(record.count(delimiter) for record in records) + 2
    validate_integer("lines x columns", len(lines) * max_field_count, 0, MAX_CELLS)
    frame = pd.read_csv(
        io.StringIO("".join(f"{record}{suffix}\n" for record in records).replace("\0", "\ufffd")),
        sep=delimiter,
        names=range(max_field_count),
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
    )
    rows, line_number = [], 1
    for fields in frame.to_numpy().tolist():
        cells, last_line_number = fields[: fields.index(TERMINATOR)], line_number
        if "\n" in "".join(cells):
            cells = [cell.replace(suffix, "") for cell in cells]
            text = delimiter.join(cell for cell in cells if "\n" in cell)
            last_line_number += text.count("\n")
            if last_line_number > len(lines) or (
                _contains_row(text, delimiter, len(cells)) and not options.is_kept(line_number)
            ):
                raise ValueError(
                    f"line {line_number} opens a quote that joins the following rows into one "
                    f"cell: remove the quote, or give --drop-lines {line_number} (or --keep-lines "
                    f"{line_number} for a cell of several lines)"
                )
        cells = [cell.strip() for cell in cells]
        if any(cells) and line_number <= len(lines):
            rows.append(Row(line_number, cells, lines[line_number - 1]))
        line_number = last_line_number + 1
    return rows


def _contains_row(text: str, delimiter: str, field_count: int) -> bool:
    """Return whether the multi-line cell `text` has the delimiters and values of a data row."""
    fields = text.replace("\n", delimiter).split(delimiter)
    has_value = any(is_value(field.strip()) for field in fields)
    return has_value and text.count(delimiter) >= field_count - 1
