"""Event batches, timestamp validation, windows, filters and voxel grids.

The names exported here do not import Numba. Import the kernels from their own modules.
"""

from evhdr_ros.events.batch import (
    BINS,
    MAX_SENSOR_SIDE,
    MILLISECOND,
    SECOND,
    TILE,
    Events,
    StreamError,
    Triggers,
    check_sensor_size,
)

__all__ = [
    "BINS",
    "MAX_SENSOR_SIDE",
    "MILLISECOND",
    "SECOND",
    "TILE",
    "Events",
    "StreamError",
    "Triggers",
    "check_sensor_size",
]
