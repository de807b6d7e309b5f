"""The progress display of a study, on standard error."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from tqdm.auto import tqdm

from besovbnn.studies.cell import Cell
from besovbnn.studies.resources import StatusCallback
from besovbnn.terminal import get_terminal_options


class StudyProgress:
    """A bar that counts finished cells and, on a terminal, a status line per running fit.

    `cells` are the cells to compute, and `reused_count` is the number already finished.
    """

    def __init__(self, name: str, cells: Sequence[Cell], reused_count: int, enabled: bool) -> None:
        total, self._options = reused_count + len(cells), get_terminal_options()
        self._bar = tqdm(
            desc=name,
            total=total,
            initial=reused_count,
            unit="cell",
            disable=not enabled,
            **self._options,
        )
        self._unfinished_cells = {cell.key: cell for cell in cells}
        self._status_lines: dict[str, tqdm] = {}
        self._lock = threading.Lock()  # statuses can arrive on another thread than records
        self.status_callback: StatusCallback | None = (
            self._show_status if enabled and self._options else None
        )

    def _show_status(self, key: str, status: str) -> None:
        with self._lock:
            if cell := self._unfinished_cells.get(key):
                if key not in self._status_lines:
                    self._status_lines[key] = tqdm(
                        bar_format="{desc}", leave=False, **self._options
                    )
                # The status comes first, because a narrow terminal truncates the line.
                label = "{method} on {target}, n = {n}, replicate {replicate}"
                text = f"{status} | {label.format_map(cell.identity)}"
                self._status_lines[key].set_description_str(text)
                self._bar.refresh()

    def finish_cell(self, key: str) -> None:
        """Count the cell `key` as finished, and remove its status line."""
        with self._lock:
            del self._unfinished_cells[key]
            if key in self._status_lines:
                self._status_lines.pop(key).close()
            self._bar.update()

    def close(self) -> None:
        with self._lock:
            self._unfinished_cells.clear()
            for line in (*self._status_lines.values(), self._bar):
                line.close()
