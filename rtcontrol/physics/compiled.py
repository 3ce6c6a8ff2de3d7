"""The numba settings that every hot loop shares."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fast-math except the assumption that no value is NaN or infinite, which would
# compile away the checks for them.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def compiled(function: Function) -> Function:
    """Compile on first use and cache on disk. Division by zero gives infinity, as in NumPy."""
    # Without inlining, a process that compiled a function and one that loaded it call differently optimised copies
    # of it. Those round differently, and a recording would not repeat.
    jit = numba.njit(cache=True, fastmath=_FAST_MATH, error_model="numpy", nogil=True, forceinline=True)
    return cast(Function, jit(function))
