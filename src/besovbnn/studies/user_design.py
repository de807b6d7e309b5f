"""A design that the user's `function(n, dim, rng)` draws."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from besovbnn.numerics.arrays import Array
from besovbnn.studies.user_code import UserFunction
from besovbnn.validation import validate_points


def _sample_points(function: UserFunction, n: int, dim: int, rng: np.random.Generator) -> Array:
    # A child generator keeps the later draws from `rng` independent of the function's.
    name = f"the result of {function.name}"
    x = validate_points(name, function(n, dim, rng.spawn(1)[0]), dim)
    if len(x) != n:
        raise ValueError(f"{name} must have n = {n} rows, not {len(x)}")
    if x.min() < 0 or x.max() > 1:
        raise ValueError(f"{name} must lie in [0, 1], but ranges from {x.min():g} to {x.max():g}")
    return x


class UserDesign(NamedTuple):
    """A user's design. Cell keys hash `fingerprint`, so it must change whenever the design does."""

    function: UserFunction
    fingerprint: str

    @classmethod
    def load_design(cls, reference: object, directory: Path, n: int, dim: int) -> Self:
        """Load a callable or "file.py:name", and fingerprint it with a draw of shape (n, dim)."""
        function = UserFunction.load_function(reference, directory)
        points = _sample_points(function, n, dim, np.random.default_rng(0))
        return cls(function, function.compute_fingerprint(points.tobytes()))

    def sample_points(self, n: int, dim: int, rng: np.random.Generator) -> Array:
        """Draw points of the unit cube, of shape (n, dim). Raises ValueError for any others."""
        return _sample_points(self.function, n, dim, rng)
