"""The status line of a running fit."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from numba.core import event
from tqdm import tqdm

from besovbnn.terminal import get_terminal_options

DELAY_SECONDS = 1.5  # a shorter fit shows nothing
REFRESH_SECONDS = 0.5

# True for a line on standard error if that is a terminal, or a function that receives the line.
type Progress = bool | Callable[[str], object]


class _CompilationListener(event.Listener):
    """Counts the Numba compilations in progress, which nest."""

    active_count = 0

    def on_start(self, _: event.Event) -> None:
        self.active_count += 1

    def on_end(self, _: event.Event) -> None:
        self.active_count -= 1


@contextlib.contextmanager
def report_progress(progress: Progress, get_status: Callable[[], str]) -> Iterator[None]:
    """Publish `get_status()` and the elapsed time from a background thread, within the context."""
    is_finished, compilation = threading.Event(), _CompilationListener()

    def publish_until_finished() -> None:
        is_finished.wait(DELAY_SECONDS)
        while not is_finished.wait(REFRESH_SECONDS):
            status = "compiling the sampler" if compilation.active_count > 0 else get_status()
            publish(f"{status} [{tqdm.format_interval(time.monotonic() - start_time)}]")

    start_time = time.monotonic()
    with contextlib.ExitStack() as stack:
        if callable(progress):
            publish = progress
        elif progress and get_terminal_options():
            line = tqdm(bar_format="{desc}", leave=False, **get_terminal_options())
            publish = stack.enter_context(line).set_description_str
        else:
            yield
            return
        stack.enter_context(event.install_listener("numba:compile", compilation))
        thread = threading.Thread(target=publish_until_finished, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(is_finished.set)
        yield
