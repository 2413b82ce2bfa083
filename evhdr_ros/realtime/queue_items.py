"""The items of the scheduler's two queues. An `arrival_time` is in seconds of `time.monotonic`."""

from typing import NamedTuple

from evhdr_ros.events.windowing import Window


class SensorInfo(NamedTuple):
    width: int
    height: int
    frame_id: str = ""

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


class Packet(NamedTuple):
    data: bytes
    message_type: str
    receive_time_ns: int  # of the node's clock
    arrival_time: float


class SyncTime(NamedTuple):
    """The header of a message on the sync topic."""

    stamp_ns: int
    frame_id: str


class Reset(NamedTuple):
    """Starts a new segment with a blank image."""

    is_pause: bool  # packets will be skipped on purpose, so sequence numbers and clocks start again too


class PartialWindow(NamedTuple):
    """The events that the next `CompleteWindow` has so far."""

    sensor: SensorInfo
    window: Window


class CompleteWindow(NamedTuple):
    sensor: SensorInfo
    window: Window  # its stamp is host time
    arrival_time: float  # of the packet that completed it


class Flush(NamedTuple):
    """Requests the frames that wait for the look-ahead."""

    arrival_time: float


InputItem = Packet | SyncTime | Reset
WindowItem = PartialWindow | CompleteWindow | Flush
