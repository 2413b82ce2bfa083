"""Little-endian loads from any offset of a byte array, for kernels. The caller checks the bounds."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.jit import index, inlined

Bytes = NDArray[np.uint8]


@inlined
def load_uint8(data: Bytes, offset: int) -> int:
    return np.int64(data[index(offset)])  # type: ignore[return-value]


@inlined
def load_uint16(data: Bytes, offset: int) -> int:
    return load_uint8(data, offset) | load_uint8(data, offset + 1) << 8


@inlined
def load_uint32(data: Bytes, offset: int) -> int:
    return load_uint16(data, offset) | load_uint16(data, offset + 2) << 16
