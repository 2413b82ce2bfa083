"""Runs the pipeline on a live stream: one thread decodes packets into windows, and another reconstructs frames.

While the queues are empty, a window is voxelized as its packets arrive. When the network falls behind, the waiting
windows are merged, which lowers the frame rate and bounds the latency without losing an event.
"""

import threading
import time
from collections.abc import Callable

from numpy.typing import NDArray

from evhdr_ros.backends import Backend
from evhdr_ros.config.settings import LiveSettings
from evhdr_ros.events.windowing import merge_windows
from evhdr_ros.pipeline.reconstructor import FrameOptions
from evhdr_ros.realtime.bounded_queue import BoundedQueue, QueueEntry
from evhdr_ros.realtime.packet_processor import PacketProcessor
from evhdr_ros.realtime.queue_items import CompleteWindow, Flush, InputItem, Packet, Reset, SyncTime, WindowItem
from evhdr_ros.realtime.statistics import Counters, ErrorReporter, Statistics
from evhdr_ros.realtime.window_processor import PublishCallback, WindowProcessor

STALE_CHECKS_PER_TIMEOUT = 4  # while the packet queue is empty
OVERLOAD_MARGIN_SECONDS = 0.05  # a backlog this much above `max_wait` shows that merging alone is insufficient


class RealtimeScheduler:
    """Starts two threads, which run until `close`. No other method blocks, so a ROS callback may call them.

    The reconstruction thread calls `publish_frame(frame, sensor, region)` for each frame, and `on_window_processed`
    with the size in bytes of each window. `pixel_mask` is that of `Reconstructor`. With `settings.width`, the network
    is prepared here, and `Reconstructor`'s errors are raised; later errors are counted and logged.
    """

    def __init__(
        self,
        settings: LiveSettings,
        backend: Backend,
        publish_frame: PublishCallback,
        *,
        pixel_mask: NDArray | None = None,
        on_window_processed: Callable[[int], None] | None = None,
    ) -> None:
        self._settings = settings
        self._draw_events = False
        self._on_window_processed = on_window_processed
        self._error_reporter = ErrorReporter()
        self._input_queue: BoundedQueue[InputItem] = BoundedQueue(settings.queue_megabytes << 20)
        self._window_queue: BoundedQueue[WindowItem] = BoundedQueue(settings.queue_megabytes << 20)
        self._packet_processor = PacketProcessor(
            lambda: self._settings, self._enqueue_window, self._is_overloaded, self._error_reporter
        )
        self._window_processor = WindowProcessor(settings, backend, publish_frame, pixel_mask, self._error_reporter)
        # Each attribute below has one writer: a submitting thread, the decoding thread or the reconstruction thread.
        self._last_arrival_time = 0.0
        self._packet_count = self._dropped_packet_count = self._dropped_sync_count = 0
        self._dequeued_packet_count = self._decoding_error_count = 0
        self._stale_packet_count = 0  # `_packet_count` when the stream last became stale
        self._merged_window_count = self._reconstruction_error_count = 0
        self._threads = [
            threading.Thread(target=self._run_decoding_loop, name="decoding", daemon=True),
            threading.Thread(target=self._run_reconstruction_loop, name="reconstruction", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def submit_packet(self, data: bytes, message_type: str, receive_time_ns: int) -> None:
        """Queue a serialized event message, or count it as dropped if the queue is full."""
        self._last_arrival_time = time.monotonic()
        self._packet_count += 1
        if not self._input_queue.try_put(
            Packet(data, message_type, receive_time_ns, self._last_arrival_time), len(data)
        ):
            self._dropped_packet_count += 1
            self._error_reporter.report_error("dropping packets", "the queue is full; lower the camera's event rate")

    def submit_sync_time(self, stamp_ns: int, frame_id: str = "") -> None:
        """Request a frame at the stamp of a header. `frame_id` identifies libcaer_driver's stamps in sensor time."""
        if not self._input_queue.try_put(SyncTime(stamp_ns, frame_id)):
            self._dropped_sync_count += 1

    def reset_image(self) -> None:
        """Start from a blank image after the queued packets."""
        self._input_queue.force_put(Reset(is_pause=False))

    def pause_stream(self) -> None:
        """Reset the image, and do not count the packets that are skipped from now on as lost."""
        self._input_queue.force_put(Reset(is_pause=True))

    def apply_settings(self, settings: LiveSettings) -> None:
        """Use the live settings of `settings` from the next window on, also for queued packets."""
        self._settings = settings

    def set_draw_events(self, draw_events: bool) -> None:
        """Set whether frames have an `events_image`."""
        self._draw_events = draw_events

    def get_statistics(self) -> Statistics:
        """Return an immutable snapshot."""
        statistics = self._window_processor.get_statistics()
        own_counters = Counters(
            packets=self._packet_count,
            dropped_packets=self._dropped_packet_count,
            bad_packets=self._decoding_error_count,
            merged_windows=self._merged_window_count,
            missed_syncs=self._dropped_sync_count,
            network_faults=self._reconstruction_error_count,
        )
        stage_counters = zip(own_counters, self._packet_processor.get_counters(), statistics.counters, strict=True)
        return statistics._replace(
            counters=Counters(*map(sum, stage_counters)),
            is_stale=0 < self._stale_packet_count == self._packet_count,
            backlog_seconds=max(self._input_queue.get_wait_seconds(), self._window_queue.get_wait_seconds()),
            last_error=self._error_reporter.last_error,
        )

    def close(self) -> None:
        """Stop the threads, discard queued items and release the inference session."""
        self._input_queue.close()
        self._window_queue.close()
        for thread in self._threads:
            thread.join()
        self._window_processor.close()

    def __enter__(self) -> "RealtimeScheduler":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_decoding_loop(self) -> None:
        while not self._input_queue.is_closed:
            entry = self._input_queue.get(self._settings.stale_after / STALE_CHECKS_PER_TIMEOUT)
            try:
                if entry:
                    self._process_input(entry.item)
                self._flush_if_stale()
            except Exception as error:  # the stream must continue
                self._decoding_error_count += 1
                self._error_reporter.report_error("cannot process a packet", error)

    def _process_input(self, item: InputItem) -> None:
        if isinstance(item, Packet):
            self._dequeued_packet_count += 1
            self._packet_processor.process_packet(item)
        elif isinstance(item, SyncTime):
            self._packet_processor.process_sync_time(item)
        else:
            self._packet_processor.process_reset(item)
        if self._input_queue.is_empty and self._window_queue.is_empty:
            self._packet_processor.emit_partial_window()

    def _flush_if_stale(self) -> None:
        packet_count = self._packet_count
        if (
            packet_count != self._stale_packet_count
            and packet_count == self._dequeued_packet_count + self._dropped_packet_count
            and time.monotonic() - self._last_arrival_time > self._settings.stale_after
        ):
            self._stale_packet_count = packet_count
            self._packet_processor.flush_stream()

    def _enqueue_window(self, item: WindowItem) -> None:
        self._window_queue.put(item, _get_size_bytes(item))

    def _is_overloaded(self, arrival_time: float) -> bool:
        backlog_seconds = max(time.monotonic() - arrival_time, self._window_queue.get_wait_seconds())
        allowed_seconds = self._settings.max_wait + self._window_processor.get_allowed_backlog_seconds()
        return backlog_seconds > allowed_seconds + OVERLOAD_MARGIN_SECONDS

    def _run_reconstruction_loop(self) -> None:
        while entry := self._window_queue.get():
            try:
                self._process_window_entry(entry)
            except Exception as error:  # the stream must continue
                self._reconstruction_error_count += 1
                self._error_reporter.report_error("cannot reconstruct a frame", error)

    def _process_window_entry(self, entry: QueueEntry[WindowItem]) -> None:
        options = FrameOptions(self._settings, self._draw_events)
        if not isinstance(entry.item, CompleteWindow):
            self._window_processor.process_item(entry.item, options)
            return
        self._window_processor.select_sensor(entry.item.sensor)  # first, because this changes the allowed backlog
        for item in self._merge_overdue_windows(entry.item, entry.enqueue_time):
            self._window_processor.process_item(item, options)
            if self._on_window_processed:
                self._on_window_processed(item.window.nbytes)

    def _merge_overdue_windows(self, first_item: CompleteWindow, enqueue_time: float) -> list[CompleteWindow]:
        """Return `first_item`, merged with the consecutive queued windows if it has waited for over `max_wait`."""
        due_time = time.monotonic() - self._window_processor.get_allowed_backlog_seconds()
        items = [first_item]
        if enqueue_time > due_time - self._settings.max_wait:
            return items

        def is_mergeable(entry: QueueEntry[WindowItem]) -> bool:
            return (
                isinstance(entry.item, CompleteWindow)
                and entry.enqueue_time <= due_time
                and not entry.item.window.starts_segment
                and entry.item.window.start == items[-1].window.end
            )

        while entry := self._window_queue.get_if(is_mergeable):
            assert isinstance(entry.item, CompleteWindow)
            items.append(entry.item)
        # With sync, not every window has a frame. Split after the last one that has, so that its frame is kept.
        split_index = max((index + 1 for index, item in enumerate(items) if item.window.stamp is not None), default=0)
        groups = [group for group in (items[:split_index], items[split_index:]) if group]
        self._merged_window_count += len(items) - len(groups)
        return [group[-1]._replace(window=merge_windows([item.window for item in group])) for group in groups]


def _get_size_bytes(item: WindowItem) -> int:
    return 0 if isinstance(item, Flush) else item.window.nbytes
