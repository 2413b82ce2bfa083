"""The Numba options that all of the project's compiled functions use."""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending

from evhdr_ros.jit.cache import create_kernel_cache

# Casts an array index to unsigned, which removes Numba's wraparound check for negative indices from every access.
index = numba.uint64
# Declares a function that emits LLVM IR. It returns its Numba signature and a code generator.
intrinsic: Any = numba.extending.intrinsic


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` at its first call, with a disk cache. It releases the GIL and follows NumPy's error model.

    An edit of the function's own file invalidates the cache; an edit of a callee in another file does not.
    """
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = create_kernel_cache(function)  # the attribute that `cache=True` sets
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` inline in each kernel that calls it. A call from Python runs it uncompiled."""
    return numba.extending.register_jitable(forceinline=True, error_model="numpy")(function)
