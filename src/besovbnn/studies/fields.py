"""Helpers for reading stored settings. They do not import pydantic, so results open quickly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from besovbnn.theory.spaces import Besov


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Re-raise a ValueError or an overflow as a ValueError that starts with `location`."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{location}: {error}") from None


def parse_space(settings: Mapping[str, Any], dim: int) -> Besov:
    """Build the space of dimension `dim` from stored s, p and q, in which infinity is "inf"."""
    return Besov(settings["s"], float(settings["p"]), float(settings["q"]), dim)
