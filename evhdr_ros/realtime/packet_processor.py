"""The work of the decoding thread: serialized messages in, windows stamped in host time out."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from evhdr_ros.config.settings import LiveSettings
from evhdr_ros.events import MILLISECOND, StreamError
from evhdr_ros.events.windowing import Window
from evhdr_ros.messages.decoder import DecodedMessage, MessageDecoder
from evhdr_ros.pipeline.event_windower import EventWindower
from evhdr_ros.realtime.frame_sync import FrameSync
from evhdr_ros.realtime.queue_items import (
    CompleteWindow,
    Flush,
    Packet,
    PartialWindow,
    Reset,
    SensorInfo,
    SyncTime,
    WindowItem,
)
from evhdr_ros.realtime.rate_limiter import WindowRateLimiter
from evhdr_ros.realtime.statistics import Counters, ErrorReporter
from evhdr_ros.realtime.stream_clock import StreamClock, TimedMessage

SIZE_CONFIRMATION_COUNT = 3  # consecutive packets that must have a new sensor size


class PacketProcessor:
    """Passes its results to `emit_item`, which may block. Only `get_counters` may be called from another thread.

    `get_settings` returns the current settings. `is_overloaded` takes the arrival time of the current packet.
    """

    def __init__(
        self,
        get_settings: Callable[[], LiveSettings],
        emit_item: Callable[[WindowItem], None],
        is_overloaded: Callable[[float], bool],
        error_reporter: ErrorReporter,
    ) -> None:
        self._get_settings = get_settings
        self._emit_item = emit_item
        self._is_overloaded = is_overloaded
        self._error_reporter = error_reporter
        self._decoders: dict[str, MessageDecoder] = {}
        self._clock = StreamClock()
        self._frame_sync = FrameSync(get_settings().sync, self._clock.estimator, error_reporter)
        self._sensor = SensorInfo(0, 0)  # until the first packet
        self._create_windower(1, 1)
        self._size_confirmation_count = 0
        self._resized_messages: list[tuple[DecodedMessage, int]] = []  # with their receive times
        self._arrival_time = time.monotonic()
        self._packet_event_count = 0
        self._event_count = self._lost_packet_count = self._bad_packet_count = self._merged_window_count = 0
        self._outside_event_count = self._outlier_event_count = self._restart_count = 0

    def get_counters(self) -> Counters:
        """Return this stage's totals. The other fields are zero."""
        return Counters(
            events=self._event_count,
            lost_packets=self._lost_packet_count,
            bad_packets=self._bad_packet_count,
            outside_events=self._outside_event_count,
            outlier_events=self._outlier_event_count,
            merged_windows=self._merged_window_count,
            missed_syncs=self._frame_sync.missed_count,
            restarts=self._restart_count,
        )

    def process_packet(self, packet: Packet) -> None:
        """Emit the windows that `packet` completes. An invalid packet is counted and reported."""
        self._arrival_time = packet.arrival_time
        if packet.message_type not in self._decoders:
            self._decoders[packet.message_type] = MessageDecoder(packet.message_type)
        try:
            decoded = self._decoders[packet.message_type].decode(packet.data)
        except StreamError as error:
            self._bad_packet_count += 1
            self._error_reporter.report_error("bad packet", error)
            return
        self._lost_packet_count += decoded.lost_packet_count
        self._event_count += len(decoded.events)
        for message, receive_time_ns in self._confirm_sensor_size(decoded, packet.receive_time_ns):
            self._process_messages(self._clock.push_message(message, receive_time_ns))

    def process_sync_time(self, sync_time: SyncTime) -> None:
        """Request a frame at `sync_time`."""
        self._frame_sync.add_sync_time(sync_time)
        self._emit_windows(self._frame_sync.release_frame_times(self._windower))

    def process_reset(self, reset: Reset) -> None:
        """Flush, and start a new segment. It does not count as a restart."""
        self.flush_stream()
        self._start_segment()
        if reset.is_pause:
            self._decoders.clear()
            self._clock.discard_samples()

    def emit_partial_window(self) -> None:
        """Emit the events of the open window, if enough are new."""
        if window := self._windower.get_partial_window():
            self._emit_item(PartialWindow(self._sensor, window))

    def flush_stream(self) -> None:
        """Emit every event so far, and a `Flush`. The stream may continue."""
        self._arrival_time = time.monotonic()
        self._process_messages(self._clock.flush_messages())
        self._flush_windows()
        self._emit_item(Flush(self._arrival_time))

    def _create_windower(self, width: int, height: int) -> None:
        settings = self._get_settings()
        self._windower = EventWindower(width, height, settings, externally_triggered=settings.sync != "rate")
        self._rate_limiter = WindowRateLimiter(self._windower, settings)
        self._counted_statistics = self._windower.get_statistics()

    def _start_segment(self) -> None:
        self._windower.start_segment()
        self._frame_sync.clear_frame_times(self._windower)

    def _confirm_sensor_size(self, message: DecodedMessage, receive_time_ns: int) -> list[tuple[DecodedMessage, int]]:
        """Return the messages to process. A new size prepares a new network, so one corrupt header must not set it."""
        size, resized = (message.width, message.height), self._resized_messages
        if resized and size != (resized[0][0].width, resized[0][0].height):
            self._bad_packet_count += len(resized)
            cause = f"sensor size {resized[0][0].width}x{resized[0][0].height} differs from that of the next packet"
            self._error_reporter.report_error("bad packet", cause)
            resized.clear()
        if size == self._sensor.size:
            self._size_confirmation_count += 1
            return [(message, receive_time_ns)]
        resized.append((message, receive_time_ns))
        if self._sensor.width and len(resized) < SIZE_CONFIRMATION_COUNT:
            return []
        if self._size_confirmation_count >= SIZE_CONFIRMATION_COUNT:
            self.flush_stream()
        else:  # the first header of the stream was corrupt, or this is the first
            self._clock.flush_messages()
        self._sensor, self._resized_messages, self._size_confirmation_count = SensorInfo(*size), [], len(resized)
        self._create_windower(*size)
        self._start_segment()
        self._clock.discard_samples()
        return resized

    def _process_messages(self, timed_messages: list[TimedMessage]) -> None:
        for timed_message in timed_messages:
            message = timed_message.message
            if message.frame_id != self._sensor.frame_id:
                self._sensor = self._sensor._replace(frame_id=message.frame_id)
            if message.is_restart or timed_message.follows_step:
                self._flush_windows()
                self._start_segment()
                self._restart_count += 1
            self._clock.observe_message(timed_message)
            self._frame_sync.observe_message(message)
            self._split_message(message)

    def _split_message(self, message: DecodedMessage) -> None:
        times, previous_restart_count = message.events.t, self._restart_count
        self._packet_event_count = len(times)
        self._limit_window_rate()
        self._emit_windows(self._frame_sync.release_frame_times(self._windower))
        self._emit_windows(self._windower.push_events(message.events))
        if message.clock is not None and (not len(times) or message.clock > times.item(-1) + MILLISECOND):
            self._emit_windows(self._windower.advance_clock(message.clock))
        self._update_windowing_counts()
        if self._restart_count > previous_restart_count:
            self._frame_sync.clear_frame_times(self._windower)
        self._emit_windows(self._frame_sync.release_frame_times(self._windower))

    def _flush_windows(self) -> None:
        self._rate_limiter.update_rate(self._get_settings())
        self._emit_windows(self._windower.flush_windows())
        self._update_windowing_counts()

    def _limit_window_rate(self) -> None:
        is_overloaded = self._is_overloaded(self._arrival_time)
        self._rate_limiter.update_rate(self._get_settings(), is_overloaded, self._packet_event_count)

    def _emit_windows(self, windows: Iterable[Window]) -> None:
        for window in windows:
            if window.starts_segment:
                self._clock.start_segment()
            if window.stamp is not None:
                stamp_ns = self._frame_sync.pop_stamp(window.stamp) or self._clock.estimator.create_stamp(window.stamp)
                window = replace(window, stamp=stamp_ns)
            self._merged_window_count += self._rate_limiter.count_merged_windows(window)
            self._emit_item(CompleteWindow(self._sensor, window, self._arrival_time))
            self._limit_window_rate()  # one packet can complete thousands of windows

    def _update_windowing_counts(self) -> None:
        previous, current = self._counted_statistics, self._windower.get_statistics()
        self._outside_event_count += current.outside_event_count - previous.outside_event_count
        self._outlier_event_count += current.outlier_event_count - previous.outlier_event_count
        self._restart_count += current.restart_count - previous.restart_count
        self._counted_statistics = current
