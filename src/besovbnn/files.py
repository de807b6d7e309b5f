"""Atomic file writes, file checksums, and the lock on an output directory."""

from __future__ import annotations

__lazy_modules__ = ["filelock"]

import contextlib
import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

LOCK_FILE = ".besovbnn.lock"
WRITE_TEST_BYTES = 2**16


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary binary file, which is renamed to `path` if the block does not raise."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def compute_checksum(path: Path) -> str:
    """Return the first 24 hexadecimal digits of the SHA-256 hash of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, verify that it is writable, and hold an exclusive lock on it.

    The lock is re-entrant within a thread, and the operating system releases it if the process is
    killed. On exit the lock file is removed, as is each created directory that is still empty.

    Raises
    ------
    ValueError
        If `directory` is a file, is read-only or full, or is locked by another process or thread.
    """
    if directory.exists() and not directory.is_dir():
        raise ValueError(f"out: {directory} is a file, not a directory")
    with contextlib.ExitStack() as cleanup:
        for path in (*reversed(directory.parents), directory):
            if not path.exists():
                cleanup.callback(_remove_if_possible, path)
        lock_path = directory.resolve() / LOCK_FILE
        lock = filelock.FileLock(lock_path, blocking=False, is_singleton=True)
        try:
            directory.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(lock)
            if lock.lock_counter == 1:
                # Unlinking before the release is safe: filelock rejects an unlinked lock file.
                cleanup.callback(_remove_if_possible, lock_path)
            with tempfile.TemporaryFile(dir=directory) as file:
                file.write(os.urandom(WRITE_TEST_BYTES))
                file.flush()
                os.fsync(file.fileno())
        except filelock.Timeout:
            raise ValueError(
                f"out: {directory} is in use by another besovbnn run: wait for that run to finish, "
                "or choose another directory"
            ) from None
        except OSError as error:
            raise ValueError(f"out: cannot write to {directory}: {error.strerror}") from error
        yield


def _remove_if_possible(path: Path) -> None:
    """Remove a file or an empty directory, and ignore any failure."""
    with contextlib.suppress(OSError):
        (path.rmdir if path.is_dir() else path.unlink)()
