"""The options that resolve ambiguities in a table file."""

from __future__ import annotations

import re
from dataclasses import dataclass

from besovbnn.validation import validate_choice, validate_integer

# In order of precedence for detection. "space" matches any run of spaces and tabs.
DELIMITERS = {"semicolon": ";", "tab": "\t", "bar": "|", "comma": ",", "space": " "}
DECIMAL_MARKS = {"point": ".", "comma": ","}
LINE_RANGE = re.compile(r"(\d+)(?:-(\d+))?")


@dataclass(frozen=True)
class ReadOptions:
    """One field per file option of `besovbnn fit`; see docs/data.md. None means detect."""

    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    header: int | None = None  # line number, or 0 if there is no header
    row_labels: bool = False
    skip_rows: int = 0
    drop_lines: str = ""  # line numbers and ranges, such as "2-3,12"
    keep_lines: str = ""

    def __post_init__(self) -> None:
        validate_choice("delimiter", self.delimiter or "comma", DELIMITERS)
        validate_choice("decimal", self.decimal or "point", DECIMAL_MARKS)
        validate_integer("--header", self.header or 0, 0)
        validate_integer("--skip-rows", self.skip_rows, 0)
        for option, ranges in [("drop", self.drop_lines), ("keep", self.keep_lines)]:
            if not re.fullmatch(rf"({LINE_RANGE.pattern}(, ?(?=\d)|$))*", ranges):
                raise ValueError(f"--{option}-lines must have the form 2-3,12, not {ranges!r}")

    def is_dropped(self, line_number: int) -> bool:
        """Return whether `skip_rows` or `drop_lines` excludes a line."""
        return line_number <= self.skip_rows or _is_in_ranges(line_number, self.drop_lines)

    def is_kept(self, line_number: int) -> bool:
        """Return whether `keep_lines` declares a line to be data."""
        return _is_in_ranges(line_number, self.keep_lines)


def _is_in_ranges(number: int, ranges: str) -> bool:
    return bool(ranges) and any(
        int(first) <= number <= int(last or first) for first, last in LINE_RANGE.findall(ranges)
    )
