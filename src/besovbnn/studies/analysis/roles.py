"""The [roles] tables of a study file, which declare the cases that decide a verdict.

`roles[target][method]` is one of `ROLES`. No role is part of a cell's key, so changing one
recomputes nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from besovbnn.encoding import Record
from besovbnn.studies.fields import prefix_errors
from besovbnn.theory.spaces import Besov
from besovbnn.validation import validate_choice

PRIMARY, SECONDARY, CONTROL = ROLES = ("primary", "secondary", "control")
MIN_SIZE_COUNT = 3  # the fewest sample sizes from which a slope is judged

type Roles = dict[str, dict[str, str]]


def validate_roles(
    roles: Roles, spaces: Mapping[str, Besov | None], methods: Collection[str], size_count: int
) -> None:
    """Raise ValueError unless each entry of `roles` names a case that can get a verdict.

    `spaces` maps each target's label to its space, and `methods` are the method labels.
    """
    if roles and size_count < MIN_SIZE_COUNT:
        raise ValueError(f"roles need at least {MIN_SIZE_COUNT} sizes, but sizes has {size_count}")
    for target, roles_by_method in roles.items():
        with prefix_errors(f"roles.{target}"):
            if spaces[validate_choice("target", target, spaces)] is None:
                raise ValueError("the target has no space, and so no minimax rate: give it s")
        for method, role in roles_by_method.items():
            with prefix_errors(f"roles.{target}.{method}"):
                validate_choice("method", method, methods)
                validate_choice("role", role, ROLES)


def get_declared_role(settings: Record, target: str, method: str) -> str | None:
    """Return the role that a study's `settings` give `method` on `target`, or None."""
    return settings.get("roles", {}).get(target, {}).get(method)
