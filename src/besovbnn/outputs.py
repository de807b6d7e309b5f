"""The rule for output files, which every command follows.

A command locks its output directory, checks the destination before any work, writes into a staging
directory, and then publishes each file by an atomic rename. The *listing* `.{command}.json` records
the checksum and owner of each published file. Only a file that matches the listing is replaced or
deleted, so files that the user wrote or edited, or that another study wrote, are preserved.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from besovbnn.files import compute_checksum, lock_directory, write_atomically

__all__ = ["OutputDirectory", "lock_directory", "stage_outputs"]

LISTING_FORMAT = 2


class ListingEntry(NamedTuple):
    """One published file. `checksum` is None in a `.figures.json` that has no format number."""

    name: str
    checksum: str | None
    owner: str | None = None
    version: str | None = None


@dataclass(frozen=True)
class OutputDirectory:
    """The files of one command and owner in the directory `path`. See `stage_outputs`."""

    path: Path
    command: str
    owner: str | None = None
    is_replaceable: Callable[[Path], bool] | None = None

    @property
    def listing_path(self) -> Path:
        return self.path / f".{self.command}.json"

    def read_listing(self) -> list[ListingEntry]:
        """Return the entries of all owners. Raise ValueError if the listing is malformed."""
        if not self.listing_path.is_file():
            return []
        try:
            match json.loads(self.listing_path.read_bytes()):
                case {"format": 2, "files": list(files)}:
                    entries = [ListingEntry(**entry) for entry in files]
                case {"format": 1, "files": dict(checksums)}:
                    entries = [ListingEntry(*item) for item in checksums.items()]
                case {"drawn": _, "files": list(names)}:
                    entries = [ListingEntry(name, None) for name in names]
                case _:
                    raise ValueError(f"expected 'files' and a 'format' of 1 or {LISTING_FORMAT}")
            root = self.path.resolve()
            return [e for e in entries if (root / e.name).resolve().is_relative_to(root)]
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"out: {self.listing_path} is not a valid listing of output files ({error}): "
                "delete it, or choose another directory"
            ) from None

    def find_replaceable(self, names: Iterable[str] = ()) -> dict[str, ListingEntry]:
        """Return, by name, the unedited files of this owner among the listed files and `names`."""
        listing, replaceable = self.read_listing(), {}
        for name in {*names, *(entry.name for entry in listing)}:
            if (path := self.path / name).is_symlink() or not path.is_file():
                continue
            checksum = compute_checksum(path)
            entries = [entry for entry in listing if entry.name == name and entry.checksum]
            if not entries and self.is_replaceable and self.is_replaceable(path):
                entries = [ListingEntry(name, checksum, self.owner)]
            for entry in entries:
                if entry.checksum == checksum and entry.owner in (None, self.owner):
                    replaceable[name] = entry
        return replaceable

    def check_destination(self, names: Iterable[str]) -> None:
        """Raise ValueError if writing the relative paths `names` would replace a foreign file."""
        names = list(names)
        replaceable = self.find_replaceable(names)
        owners = {entry.name: entry.owner for entry in self.read_listing()}
        for name in names:
            path = self.path / name
            if path.parent.is_file():
                raise ValueError(f"out: {path.parent} is a file, not a directory")
            if os.path.lexists(path) and name not in replaceable:
                cause = "was not written by this besovbnn command, or has been edited since"
                if owners.get(name) not in (None, self.owner):
                    cause = f"belongs to {owners[name]!r}, not to {self.owner!r}"
                raise ValueError(f"out: {path} {cause}: move it, or choose another directory")

    def is_up_to_date(self, version: str) -> bool:
        """Return whether every listed file exists unedited and was published with `version`."""
        listing = self.read_listing()
        is_intact = set(listing) == set(self.find_replaceable().values())
        return is_intact and {entry.version for entry in listing} == {version}

    @contextlib.contextmanager
    def stage(
        self, names: Iterable[str], *, version: str | None = None, keep_stale: bool = False
    ) -> Iterator[Path]:
        """Yield a staging directory, as `stage_outputs` does.

        `version` identifies the inputs, for `is_up_to_date`. With `keep_stale`, earlier outputs
        that are not written again are kept.
        """
        with lock_directory(self.path):
            self.check_destination(names)
            # On the destination's file system, so that publication needs no further disk space.
            staging_directory = self.path / f".{self.command}.staging"
            shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
            staging_directory.mkdir()
            try:
                yield staging_directory
                self._publish_files(staging_directory, version, keep_stale)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)

    def _publish_files(self, source: Path, version: str | None, keep_stale: bool) -> None:
        """Move the files in `source` to the output directory, and update the listing."""
        staged = {}
        for path in filter(Path.is_file, sorted(source.rglob("*"))):
            name = path.relative_to(source).as_posix()
            staged[name] = ListingEntry(name, compute_checksum(path), self.owner, version)
            with path.open("ab") as file:
                os.fsync(file.fileno())
        self.check_destination(staged)
        replaceable = self.find_replaceable(staged)
        earlier = [entry for entry in self.read_listing() if entry.name not in replaceable]
        earlier += replaceable.values()
        # Until the last rename, list both checksums of each file: a retry then accepts either.
        self._write_listing([*earlier, *staged.values()])
        for name in staged:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).replace(self.path / name)
        if not keep_stale:
            for name in replaceable.keys() - staged:
                (self.path / name).unlink()
        retained = [e for e in earlier if e.name not in staged and (self.path / e.name).exists()]
        self._write_listing([*retained, *staged.values()])

    def _write_listing(self, entries: list[ListingEntry]) -> None:
        files = [
            {key: value for key, value in entry._asdict().items() if value or key == "checksum"}
            for entry in sorted(entries, key=lambda entry: entry.name)
        ]
        text = json.dumps({"format": LISTING_FORMAT, "files": files}, indent=1)
        with write_atomically(self.listing_path) as file:
            file.write(f"{text}\n".encode())


def stage_outputs(
    out: str | os.PathLike[str],
    command: str,
    names: Iterable[str],
    *,
    owner: str | None = None,
    is_replaceable: Callable[[Path], bool] | None = None,
) -> contextlib.AbstractContextManager[Path]:
    """Lock and check `out`, yield a staging directory, and publish its files on success.

    If the block raises, nothing is published. Otherwise the unedited files that the same `command`
    and `owner` published earlier are replaced, or deleted if they were not written again.

    Parameters
    ----------
    out : path
        The output directory. It is created if necessary.
    command : str
        Names the listing, `out/.{command}.json`.
    names : iterable of str
        The paths, relative to `out`, that are checked on entry. All staged files are checked again
        before publication, whether or not they are in `names`.
    owner : str, optional
        Identifies the source of the files, such as a study. Another owner's files are preserved.
    is_replaceable : callable, optional
        Called with the path of an existing file that has no listed checksum. Returns True if it is
        unedited output of a version of the command that recorded no checksums.

    Returns
    -------
    context manager of Path
        The staging directory, a hidden subdirectory of `out`.

    Raises
    ------
    ValueError
        If `out` is locked or not writable, its listing is malformed, or a file that must be
        preserved would be replaced.
    """
    return OutputDirectory(Path(out), command, owner, is_replaceable).stage(names)
