"""The number of CPU cores available to this process."""

import os
import sys


def count_available_cores() -> int:
    """Return the size of the process's CPU affinity mask, which a cluster scheduler restricts."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
