"""Numba decorators and CPU intrinsics."""

from evhdr_ros.jit.decorators import index, inlined, intrinsic, kernel
from evhdr_ros.jit.intrinsics import count_ones, multiply_add, prefetch_element, trailing_zeros

__all__ = [
    "count_ones",
    "index",
    "inlined",
    "intrinsic",
    "kernel",
    "multiply_add",
    "prefetch_element",
    "trailing_zeros",
]
