"""The decorators of every Numba function in the package.

A decorated function releases the GIL, divides by zero as NumPy does, and is cached on disk.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.types import unliteral

from besovbnn.numerics.jit_cache import enable_cache, numba_config

COMMON_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class CachedDispatcher(CPUDispatcher):
    """What `numba.njit` returns, with the cache of jit_cache.py."""

    def compile(self, sig: Any) -> Any:
        """Load or compile the function for the argument types `sig`."""
        with global_compiler_lock:
            if sig not in self.overloads:
                enable_cache(self, sig)
            try:
                return super().compile(sig)
            except OSError:  # a full disk: the code is in memory, and a second call returns it
                return super().compile(sig)


class JitFunction(CachedDispatcher):
    """A dispatcher that compiles less for the calls that come from compiled code.

    Those go to `callee`, which omits the wrapper that converts Python objects: for arguments that
    hold many arrays, it takes longer to compile than the function itself.
    """

    def __init__(self, py_func: Any, locals: Any, targetoptions: dict[str, Any]) -> None:
        super().__init__(py_func, locals, targetoptions)
        self.callee = CachedDispatcher(
            py_func, locals, targetoptions | {"no_cpython_wrapper": True}
        )

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Type a call from compiled code. Literal types would compile one callee per constant."""
        args = tuple(map(unliteral, args))
        dispatcher: Any = super() if args in self.overloads else self.callee
        return dispatcher.get_call_template(args, kws)

    def get_overload(self, sig: Any) -> Any:
        """Return the code for the argument types `sig`, which `get_call_template` has compiled."""
        dispatcher: Any = super() if sig in self.overloads else self.callee
        return dispatcher.get_overload(sig)


def _create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    if numba_config.DISABLE_JIT:
        return function
    return JitFunction(function, {}, COMMON_OPTIONS | options)


def jit[F: Callable[..., Any]](function: F) -> F:
    """Compile a function of arrays and scalars."""
    return _create_dispatcher(function, _nrt=True, fastmath=False)


def jit_no_alloc[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that neither creates nor returns arrays.

    Such a function needs no reference counts, which would cost more than its arithmetic.
    """
    return _create_dispatcher(function, _nrt=False, fastmath=False)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile as `jit_no_alloc` does, and inline every call.

    A tuple of arrays is passed field by field, which can cost more than a short function's body.
    """
    return _create_dispatcher(function, _nrt=False, fastmath=False, forceinline=True)


def jit_view[F: Callable[..., Any]](function: F) -> F:
    """Compile a function as part of each caller, so a `jit_no_alloc` one can receive its views."""
    return _create_dispatcher(function, _nrt=True, fastmath=False, inline="always")


def jit_reassociate[F: Callable[..., Any]](function: F) -> F:
    """Compile as `jit_no_alloc` does, and allow sums to be reordered so that they vectorise."""
    return _create_dispatcher(function, _nrt=False, fastmath={"reassoc", "contract"})
