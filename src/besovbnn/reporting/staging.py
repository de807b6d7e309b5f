"""Staging the files of a report that share one stem, such as conditions.{pdf,png,json,tex}.

Earlier versions wrote these files without a listing of checksums, so that their unedited output has
to be recognised by its content.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from besovbnn.outputs import stage_outputs
from besovbnn.reporting.figures.style import CAPTION_SUFFIX, FIGURE_SUFFIXES, is_unedited_figure
from besovbnn.reporting.latex import escape_text
from besovbnn.studies.storage import read_checksummed_json

LEGACY_ESCAPE = re.compile(r"\\texttt\{\\symbol\{(\d{1,3})\}\}")
FLOAT = re.compile(r"-?\d+\.\d+(?:e[+-]\d+)?")  # the last digits depend on the machine


def stage_report(
    out: Path | None,
    command: str,
    stem: str,
    text_suffixes: Sequence[str],
    is_unedited_text: Callable[[Path], bool],
) -> contextlib.AbstractContextManager[Path | None]:
    """Apply `stage_outputs` to a figure and its text files, or yield None if `out` is None.

    `is_unedited_text(path)` recognises an unlisted text file as output of `command`. It is called
    only if the figure beside `path` is recognised too.
    """

    def is_replaceable(path: Path) -> bool:
        if path.suffix in FIGURE_SUFFIXES:
            return is_unedited_figure(path)
        if path.name.endswith(CAPTION_SUFFIX):  # no version wrote a caption without a listing
            return False
        return is_unedited_figure(path.with_suffix(".pdf")) and is_unedited_text(path)

    if out is None:
        return contextlib.nullcontext()
    names = [stem + suffix for suffix in (*FIGURE_SUFFIXES, CAPTION_SUFFIX, *text_suffixes)]
    return stage_outputs(out, command, names, owner=stem, is_replaceable=is_replaceable)


def is_unedited_table(key: str, path: Path) -> bool:
    """Return whether `path` is an intact checksummed JSON file, or the CSV of its table `key`."""
    try:
        table = pd.DataFrame(read_checksummed_json(path.with_suffix(".json"))[key])
    except (ValueError, KeyError):
        return False
    return path.suffix == ".json" or has_text(path, table.to_csv(index=False))


def has_text(path: Path, text: str) -> bool:
    """Return whether the file at `path` is `text`, as an earlier version may have written it."""
    return _normalise_text(path.read_text("utf-8", errors="replace")) == _normalise_text(text)


def _normalise_text(text: str) -> list[str]:
    """Split `text` into lines, in the current LaTeX escapes and with its floats rounded."""
    text = LEGACY_ESCAPE.sub(lambda match: escape_text(chr(int(match[1]))), text)
    return FLOAT.sub(lambda match: f"{round(float(match[0]), 8):z.10g}", text).splitlines()
