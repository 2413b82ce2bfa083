"""A batch of events, and the constants that every layer shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evhdr_ros.config.constants import MAX_SENSOR_SIDE
from evhdr_ros.errors import EvhdrError

SECOND = 1_000_000_000  # time is int64 nanoseconds throughout
MILLISECOND = 1_000_000
BINS = 5  # temporal bins of a voxel grid
TILE = 8  # side, in pixels, of the squares in which the image is held or updated

Times = NDArray[np.int64]
Coordinates = NDArray[np.uint16]
Polarities = NDArray[np.uint8]


class StreamError(EvhdrError):
    """Invalid events, or a message that cannot be decoded."""


def check_sensor_size(width: int, height: int) -> None:
    """Raise `StreamError` unless both sides of the sensor are from 1 to `MAX_SENSOR_SIDE` pixels."""
    if not (0 < width <= MAX_SENSOR_SIDE and 0 < height <= MAX_SENSOR_SIDE):
        raise StreamError(f"a sensor of {width}x{height} is refused: each side must be from 1 to {MAX_SENSOR_SIDE}")


@dataclass(frozen=True)
class Events:
    """A batch of events, as contiguous arrays of shape (N,). `Events.of` converts from other dtypes.

    Raises `StreamError` if the lengths differ.
    """

    t: NDArray[np.int64]  # nanoseconds of sensor time
    x: NDArray[np.uint16]
    y: NDArray[np.uint16]
    p: NDArray[np.uint8]  # polarity: 1 for ON (brighter), 0 for OFF

    def __post_init__(self) -> None:
        # The kernels do not check bounds.
        if not len(self.t) == len(self.x) == len(self.y) == len(self.p):
            lengths = [len(column) for column in self.columns]
            raise StreamError(f"t, x, y and p must have the same length; got {lengths}")

    @classmethod
    def of(cls, t: ArrayLike, x: ArrayLike, y: ArrayLike, p: ArrayLike) -> "Events":
        """Create a batch from copies of the arguments. `t` is integer nanoseconds; `p` is 0/1, -1/1 or boolean.

        Raises `StreamError` if `t` is not of an integer dtype.
        """
        times = np.asarray(t)
        if times.size and times.dtype.kind not in "iu":
            raise StreamError(f"event times must be integer nanoseconds, not {times.dtype}")
        polarity = (np.asarray(p) > 0).view(np.uint8)
        return cls(times.astype(np.int64), _convert_coordinates(x), _convert_coordinates(y), polarity)

    @classmethod
    def empty(cls, count: int = 0) -> "Events":
        """Allocate an uninitialized batch of `count` events."""
        return cls(
            np.empty(count, np.int64), np.empty(count, np.uint16), np.empty(count, np.uint16), np.empty(count, np.uint8)
        )

    @classmethod
    def concatenate(cls, batches: Sequence["Events"]) -> "Events":
        """Return a copy of the events of all `batches`, in order."""
        columns = zip(*(batch.columns for batch in batches or [cls.empty()]), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def columns(self) -> tuple[NDArray[np.int64], NDArray[np.uint16], NDArray[np.uint16], NDArray[np.uint8]]:
        """The arrays `t`, `x`, `y` and `p`."""
        return self.t, self.x, self.y, self.p

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns)

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, index: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Events":
        return Events(self.t[index], self.x[index], self.y[index], self.p[index])


def _convert_coordinates(values: ArrayLike) -> NDArray[np.uint16]:
    array = np.asarray(values)
    if array.dtype != np.uint16 and array.size and not 0 <= array.min() <= array.max() <= 0xFFFF:
        array = np.where((array >= 0) & (array <= 0xFFFF), array, 0xFFFF)  # a cast could wrap into the sensor
    return array.astype(np.uint16)


class Triggers(NamedTuple):
    """Edges on a camera's external trigger input. `t` is nanoseconds of sensor time."""

    t: NDArray[np.int64]
    rising: NDArray[np.bool_]

    @classmethod
    @cache
    def get_empty(cls) -> "Triggers":
        """Return the shared empty instance."""
        return cls(np.empty(0, np.int64), np.empty(0, np.bool_))
