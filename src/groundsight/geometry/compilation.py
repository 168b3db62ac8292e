"""The decorator of all numba kernels."""

from collections.abc import Callable
from typing import cast

import numba


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on its first call, and cache the machine code on disk."""
    return cast("Function", numba.njit(cache=True, nogil=True, error_model="numpy")(function))
