"""Hash everything that Numba copies into a function's machine code.

That is the function's bytecode and the values of the globals that it reads: constants, classes,
and other functions, recursively. The hash is of these objects and not of source files, so it
covers a constant from any module, and ignores comments, docstrings and line numbers.
Implementations registered with `numba.extending.overload` are not reachable in this way.
"""

from __future__ import annotations

import dis
import functools
import hashlib
from collections.abc import Iterator
from enum import EnumType
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types


def compute_fingerprint(root: object, package: str) -> str:
    """Return a hash of `root` and of the objects that it refers to, equal in every process.

    Functions and classes from outside the top-level `package` are identified by name only.
    """
    digest, pending = hashlib.sha256(), [root]
    visit_indices: dict[FunctionType, int] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, FunctionType):
            if value in visit_indices:
                value = ("visited", visit_indices[value])
            else:
                visit_indices[value] = len(visit_indices)
        label, children = _decompose_value(value, package)
        digest.update(repr((label, len(children))).encode())
        pending += children
    return digest.hexdigest()[:32]


def _decompose_value(value: Any, package: str) -> tuple[object, list[Any]]:
    """Return a label whose repr holds no memory address, and the objects that `value` refers to."""
    if hasattr(value, "__name__"):
        module_name = getattr(value, "__module__", None) or ""
        children = _list_definition(value, package) if _is_in_package(module_name, package) else []
        return (module_name, value.__name__), children
    match value:
        case tuple() | list():
            return "sequence", [type(value), *value]
        case dict():
            return "dict", list(value.items())
        case set() | frozenset():
            return sorted(map(repr, value)), []
        case np.ndarray():
            return (value.dtype, value.shape, value.tobytes()), []
        case types.Omitted():  # its key holds the id of the default value
            return "omitted", [value.value]
        case types.Type():  # the key of a NamedTuple type holds the class, and so the field names
            return type(value).__name__, [value.key]
    return value, []


def _is_in_package(module_name: str, package: str) -> bool:
    return module_name.partition(".")[0] == package


def _list_definition(value: Any, package: str) -> list[Any]:
    """Return the objects that define a function, Numba dispatcher, intrinsic, enum or class."""
    if isinstance(value, EnumType):
        return list(value.__members__.items())
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__, getattr(value, "targetoptions", None)]
    if not isinstance(value, FunctionType):
        return [getattr(value, "_fields", None), getattr(value, "_field_defaults", None)]
    parts: list[Any] = [value.__defaults__, [c.cell_contents for c in value.__closure__ or ()]]
    for code in _walk_code(value.__code__):
        constants = [c for c in code.co_consts if type(c) is not CodeType and c != value.__doc__]
        parts += [code.co_code, code.co_names, code.co_varnames, constants]
        for name, *attributes in _list_global_paths(code):
            target = value.__globals__.get(name)
            for attribute in attributes:
                if isinstance(target, ModuleType) and _is_in_package(target.__name__, package):
                    target = getattr(target, attribute)
            parts.append(target)
    return parts


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of every function nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


@functools.cache
def _list_global_paths(code: CodeType) -> list[tuple[str, ...]]:
    """Return each distinct `name.attribute...` expression in `code` that starts at a global."""
    paths: list[tuple[str, ...]] = []
    is_in_path = False
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            paths.append((instruction.argval,))
            is_in_path = True
        elif instruction.opname == "LOAD_ATTR" and is_in_path:
            paths[-1] += (instruction.argval,)
        elif instruction.opname != "EXTENDED_ARG":
            is_in_path = False
    return sorted(set(paths))
