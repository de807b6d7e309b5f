"""A content-addressed disk cache for Numba, which needs no lock.

Numba's default cache notices an edit to a function's own file only. It also lists the code for
all signatures and CPUs in one index, which concurrent processes update without a lock. Here the
file names hold a fingerprint of the function, its dependencies, one signature and one CPU, so all
processes that write a file write equivalent code.
"""

from __future__ import annotations

import contextvars
import inspect
import sys
import warnings
from typing import Any

import numba
import numpy as np
from numba.core import caching, config

from besovbnn.numerics.fingerprint import compute_fingerprint

numba_config: Any = config  # mypy cannot see its attributes, which are created at import time
# Numba's order of preference: NUMBA_CACHE_DIR, __pycache__, the user's cache directory.
DIRECTORY_LOCATORS = ("UserProvidedCacheLocator", "InTreeCacheLocator", "UserWideCacheLocator")
_current_locator = contextvars.ContextVar[Any]("current_locator", default=None)


class FingerprintLocator(caching.InTreeCacheLocator):
    """A Numba cache locator for the files named by `fingerprint` in `directory`."""

    def __init__(self, function: Any, directory: str, fingerprint: str) -> None:
        super().__init__(function, inspect.getfile(function))
        self.directory, self.fingerprint = directory, fingerprint

    def get_cache_path(self) -> str:
        return self.directory

    def get_disambiguator(self) -> str:
        return self.fingerprint

    def get_source_stamp(self) -> str:
        return self.fingerprint

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Any:
        """Return the locator that `enable_cache` is installing, or None in any other thread."""
        return _current_locator.get()


def find_cache_directory(function: Any) -> str | None:
    """Return the first of Numba's cache directories for `function` that is writable, if any."""
    for name in DIRECTORY_LOCATORS:
        if locator := getattr(caching, name).from_function(function, inspect.getfile(function)):
            return locator.get_cache_path()
    return None


def enable_cache(dispatcher: Any, signature: object) -> None:
    """Point the cache of `dispatcher` at the files for `signature`. Hold Numba's compiler lock."""
    function = dispatcher.py_func
    directory = find_cache_directory(function)
    if directory is None:
        warnings.warn(
            "no cache directory is writable, so every process compiles besovbnn's samplers again: "
            "set NUMBA_CACHE_DIR to a writable directory",
            stacklevel=1,
        )
        return
    cpu_description = dispatcher.targetctx.codegen().magic_tuple()
    toolchain = sys.version, numba.__version__, np.__version__, cpu_description
    package = function.__module__.partition(".")[0]
    fingerprint = compute_fingerprint((dispatcher, signature, toolchain), package)
    # The setting is process-wide, so restore it, and leave other threads their usual locators.
    previous_setting = numba_config.CACHE_LOCATOR_CLASSES
    other_locators = previous_setting or ",".join([*DIRECTORY_LOCATORS, "IPythonCacheLocator"])
    token = _current_locator.set(FingerprintLocator(function, directory, fingerprint))
    numba_config.CACHE_LOCATOR_CLASSES = f"{__name__}.FingerprintLocator,{other_locators}"
    try:
        dispatcher.enable_caching()
    finally:
        numba_config.CACHE_LOCATOR_CLASSES = previous_setting
        _current_locator.reset(token)
