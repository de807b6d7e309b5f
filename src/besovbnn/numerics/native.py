"""Calls from compiled code to C and Python functions, by address.

Numba cannot cache code that refers to a ctypes function, but can if the address is an argument.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

typed_intrinsic: Any = intrinsic  # mypy cannot infer the signature of an intrinsic


@typed_intrinsic
def call_native(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the void C function at `address` with a tuple of integers and addresses."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), operands)
        return context.get_dummy_value()

    return types.void(address, arguments), generate_code


def get_address(function: Any) -> int:
    """Return the address of a ctypes function."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@contextlib.contextmanager
def export_callback(function: Callable[..., None], argument_count: int) -> Iterator[int]:
    """Yield an address at which `call_native` calls `function` with `argument_count` integers.

    An exception cannot propagate through compiled code. The first one makes every later call
    return at once, and is raised when the context exits. Callers therefore fill their output with
    NaN before each call.
    """
    errors: list[BaseException] = []

    @ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * argument_count)
    def call_guarded(*arguments: int) -> None:
        try:
            if not errors:
                function(*arguments)
        except BaseException as error:
            errors.append(error)

    try:
        yield get_address(call_guarded)
    finally:
        if errors:
            raise errors[0]
