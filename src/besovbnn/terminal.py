"""The terminal on which progress is shown."""

import shutil
import sys


def get_terminal_options() -> dict[str, int]:
    """Return tqdm's size options, or an empty dict if standard error is not a terminal.

    tqdm's own detection shows nothing on a terminal that reports no size, as in some containers.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        return {}
    columns, lines = shutil.get_terminal_size()
    return {"ncols": columns - 1, "nrows": lines}
