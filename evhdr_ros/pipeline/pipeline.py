"""The whole pipeline in one thread, for recordings and for programs."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evhdr_ros.backends import Backend
from evhdr_ros.config.schema import SettingError
from evhdr_ros.config.settings import PipelineSettings
from evhdr_ros.events import Events
from evhdr_ros.events.windowing import Window
from evhdr_ros.pipeline.event_windower import EventWindower, WindowingStatistics
from evhdr_ros.pipeline.frame import Frame
from evhdr_ros.pipeline.reconstructor import FrameOptions, Reconstructor, StepResult
from evhdr_ros.pipeline.settings import check_backend_settings, open_configured_backend


class PipelineStatistics(NamedTuple):
    """Totals since the `Pipeline` was created."""

    windowing: WindowingStatistics
    state_reset_count: int  # times that the network's output was not finite
    hot_pixel_count: int  # blocked at present


class Pipeline:
    """Events of a `width` x `height` sensor in, frames out. The frames do not depend on how events are batched.

    With `frame_times` (ascending nanoseconds) there is exactly one frame at each. Events before `start_time`
    (nanoseconds) only warm up the reconstruction, and get no frames. `mask` holds the pixels to drop, as
    a boolean (height, width) image or as rows of x and y. `draw_events` fills `Frame.events_image`. Pipelines may share
    a `backend`. Raises `SettingError` for an invalid argument, and for `settings` that conflict with `backend`.
    """

    def __init__(
        self,
        width: int,
        height: int,
        settings: PipelineSettings | None = None,
        *,
        frame_times: Iterable[int] | None = None,
        start_time: int | None = None,
        mask: ArrayLike | None = None,
        draw_events: bool = False,
        backend: Backend | None = None,
    ) -> None:
        settings = settings or PipelineSettings()
        self._externally_triggered = frame_times is not None
        self._windower = EventWindower(width, height, settings, self._externally_triggered, start_time)
        if frame_times is not None:
            times = np.array(list(frame_times))
            if len(times) and (times.dtype.kind not in "iu" or times.ndim > 1 or (times[1:] < times[:-1]).any()):
                raise SettingError("frame_times must be integer nanoseconds in ascending order")
            self._windower.add_frame_times(times.tolist())
        if backend:
            check_backend_settings(settings, backend)
        backend = backend or open_configured_backend(settings)
        self._reconstructor = Reconstructor((width, height), settings, backend, pixel_mask=mask)
        self._options = FrameOptions(settings, draw_events)
        self._window_iterators: deque[Iterator[Window]] = deque()
        self._frames: deque[Frame] = deque()
        self._state_reset_count = 0
        self._hot_pixel_count = 0

    @property
    def backend_description(self) -> str:
        """What runs the network, such as "numba, CPU, int8"."""
        return self._reconstructor.backend_description

    def push(self, events: Events) -> Iterator[Frame]:
        """Return the frames that `events` complete. They are computed lazily; any not taken come with the next call."""
        self._window_iterators.append(self._windower.push_events(events))
        return self._generate_frames()

    def flush(self) -> Iterator[Frame]:
        """Return the last frames of a stream."""
        self._window_iterators.append(self._windower.finish_stream())
        return self._generate_frames(flush=True)

    def run(self, batches: Iterable[Events]) -> Iterator[Frame]:
        """Return every frame of a whole stream. With `frame_times`, it stops reading `batches` after the last."""
        remaining_frame_count = self._windower.pending_frame_time_count
        for frame in chain.from_iterable(self._push_and_flush(batches)):
            yield frame
            remaining_frame_count -= 1
            if self._externally_triggered and not remaining_frame_count:
                return

    def get_statistics(self) -> PipelineStatistics:
        """Return the counts of dropped events, restarts, state resets and hot pixels."""
        return PipelineStatistics(self._windower.get_statistics(), self._state_reset_count, self._hot_pixel_count)

    def _push_and_flush(self, batches: Iterable[Events]) -> Iterator[Iterator[Frame]]:
        yield from map(self.push, batches)
        yield self.flush()

    def _generate_frames(self, flush: bool = False) -> Iterator[Frame]:
        while self._frames or self._window_iterators or flush:
            if self._frames:
                yield self._frames.popleft()
            elif not self._window_iterators:
                self._record_result(self._reconstructor.flush_frames(self._options))
                flush = False
            elif window := next(self._window_iterators[0], None):
                self._record_result(self._reconstructor.process_window(window, self._options))
            else:
                self._window_iterators.popleft()

    def _record_result(self, result: StepResult) -> None:
        self._frames.extend(result.frames)
        self._state_reset_count += result.state_was_reset
        self._hot_pixel_count = result.hot_pixel_count
