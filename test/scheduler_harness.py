"""A `RealtimeScheduler` whose frames are collected, for tests without ROS."""

import threading
import time

from evhdr_ros.config.settings import LiveSettings
from evhdr_ros.realtime.scheduler import RealtimeScheduler
from support import HOST_OFFSET_NS, PACKET


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


class SchedulerHarness(RealtimeScheduler):
    """By default it never merges windows. Clearing `can_publish` blocks the reconstruction thread at its next frame."""

    def __init__(self, backend, **settings):
        self.frames, self.window_sizes, self.can_publish = [], [], threading.Event()
        self.can_publish.set()
        self.settings = LiveSettings(**{"width": 64, "height": 48, "max_wait": 3600, "stale_after": 3600} | settings)
        super().__init__(self.settings, backend, self.collect_frame, on_window_processed=self.window_sizes.append)

    @property
    def counters(self):
        return self.get_statistics().counters

    @property
    def stamps(self):
        return [frame.t for frame in self.frames]

    def collect_frame(self, frame, *_):
        self.can_publish.wait()
        self.frames.append(frame)

    def submit_packets(self, messages, message_type=PACKET, receive_time_ns=HOST_OFFSET_NS):
        for data in messages:
            self.submit_packet(data, message_type, receive_time_ns)

    def flush_frames(self, frame_count):
        """Flush by a reset, which does not depend on timing, and wait for `frame_count` frames in total."""
        self.reset_image()
        wait_until(lambda: self.counters.frames >= frame_count)

    def close(self):
        self.can_publish.set()
        super().close()
