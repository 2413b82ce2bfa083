"""The quantized streaming step as tables of tensors, convolution terms and operations, for any image size."""

import io
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends.int8.vectors import LANE_COUNT

# Indices of the first three tensors.
VOXELS_TENSOR, UPDATE_MASK_TENSOR, IMAGE_TENSOR = range(3)
NO_TENSOR = -1  # in an unused entry of `operands`
MAX_OPERANDS = 4
CACHE_LINE_SIZE = 64  # bytes; the alignment of tensors and constants


class Opcode(IntEnum):
    """Selects the function that writes a row of an operation's output. The first four read convolution sums."""

    CONVOLVE = 0
    SAMPLE_DEFORMABLE = 1
    UPDATE_LSTM = 2
    CORRECT_IMAGE = 3
    ENCODE_COUNTS = 4
    NORMALIZE_IMAGE = 5
    AVERAGE_PROFILE = 6
    APPLY_ATTENTION = 7
    BLEND_STATE = 8
    BLEND_IMAGE = 9
    COPY = 10


class ActivationCode(IntEnum):
    """The activation function that CONVOLVE or COPY applies to its output."""

    IDENTITY = 0
    RELU = 1
    TANH = 2
    SIGMOID = 3


class Extent(IntEnum):
    """The spatial axes that a tensor spans. A profile along either axis is stored as one column."""

    FEATURE_MAP = 0
    ROW_PROFILE = 1  # one pixel per row
    COLUMN_PROFILE = 2  # one pixel per column
    GLOBAL = 3  # one pixel


# In a plan, the fields marked "constant" are byte offsets into `Plan.constants`. A `Program` makes them addresses.

# A channels-last tensor. A uint8 element q of channel c represents `scales[c] * (q - zero_point)`.
TENSOR_DTYPE = np.dtype(
    [
        ("extent", np.int64),
        ("stride", np.int64),  # image pixels per tensor pixel, along each axis
        ("channel_count", np.int64),  # including padding
        ("element_size", np.int64),  # bytes: 1 for uint8, 4 for float32
        ("border", np.int64),  # pixels of zero padding on each side
        ("persistent", np.int64),  # nonzero if it keeps its memory from one step to the next
        ("scales", np.int64),  # constant: float32 per channel
        ("inverse_scales", np.int64),  # constant: float32 per channel
        ("row_count", np.int64),  # this and the next three depend on the image size, so `Program` sets them
        ("column_count", np.int64),
        ("row_pitch", np.int64),  # bytes
        ("address", np.int64),  # of pixel (0, 0), inside the border
        ("zero_point", np.float32),
    ]
)

# A square convolution of one tensor. An operation sums its terms, which avoids concatenating their inputs.
TERM_DTYPE = np.dtype(
    [
        ("input", np.int64),  # tensor index
        ("kernel_size", np.int64),
        ("stride", np.int64),
        ("padding", np.int64),
        ("weights", np.int64),  # constant: int8, or float32 if the input is float32
        ("scales", np.int64),  # constant: float32 per output channel
    ]
)

OPERATION_DTYPE = np.dtype(
    [
        ("opcode", np.int64),
        ("output", np.int64),  # tensor index
        ("activation", np.int64),
        ("first_term", np.int64),
        ("end_term", np.int64),  # exclusive
        ("bias", np.int64),  # constant: float32 per output channel
        ("sum_channels", np.int64),  # per pixel of the convolution sums
        ("bank_count", np.int64),  # 2 with a pixel shuffle: even and odd output rows have separate banks of weights
        ("rows_per_job", np.int64),  # output rows
        ("operands", np.int64, (MAX_OPERANDS,)),  # tensor indices
    ]
)


class Plan(NamedTuple):
    """The tables, with the dtypes above, and the packed weights, scales and biases. Operations are in run order."""

    tensors: NDArray
    terms: NDArray
    operations: NDArray
    constants: NDArray[np.uint8]

    def to_bytes(self) -> bytes:
        """Serialize the plan as an .npz archive."""
        buffer = io.BytesIO()
        np.savez(buffer, **self._asdict())
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Plan":
        """Deserialize the result of `to_bytes`."""
        with np.load(io.BytesIO(content)) as tables:
            return cls(**tables)


def round_up(value: int, multiple: int = LANE_COUNT) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return value + -value % multiple
