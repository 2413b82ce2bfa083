"""Bilinear sampling in Triton. The training package uses it too, so it must work with any Triton version."""

import triton
import triton.language as tl


@triton.jit
def get_bilinear_corner(u, v, CORNER: tl.constexpr, height, width):
    """Return the index, validity, x weight and y weight of one of the four pixels around (u, v), in row-major order."""
    left, top = tl.floor(u), tl.floor(v)
    column, row = left.to(tl.int32) + CORNER % 2, top.to(tl.int32) + CORNER // 2
    is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    weight_x = u - left if CORNER % 2 else 1 - (u - left)
    weight_y = v - top if CORNER // 2 else 1 - (v - top)
    return row * width + column, is_inside, weight_x, weight_y
