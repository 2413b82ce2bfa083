"""Writes H.264 in MP4, in the profile that browsers play."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import SECOND
from evhdr_ros.recordings.output_types import MP4_COMMENT, OutputType
from evhdr_ros.recordings.writers.base import WritableFrame, Writer

TICKS_PER_SECOND = 90_000
TIME_BASE = Fraction(1, TICKS_PER_SECOND)
MAX_RATE_DENOMINATOR = 1001
MAX_FRAME_INTERVAL_NS = 10 * SECOND  # a longer or negative interval plays as one frame period
LIMITED_RANGE_LUMA = np.rint(np.linspace(16, 235, 256)).astype(np.uint8)  # indexed by the full-range value
NEUTRAL_CHROMA = 128
ENCODER_OPTIONS = {"crf": "18", "preset": "veryfast", "bf": "0"}
# A fragmented file is playable after SIGKILL. Closing it converts it to a regular MP4.
MUXER_OPTIONS = {"movflags": "hybrid_fragmented", "frag_duration": "500000", "flush_packets": "1"}


class VideoWriter(Writer):
    """Writes `Frame.image` at each frame's own time, scaled by `options.slow_motion`."""

    output_type = OutputType.MP4
    max_bytes_per_pixel = 16  # the encoder's look-ahead and the current fragment hold tens of compressed frames

    def _create_output(self, staging_path: Path, first_frame: WritableFrame) -> None:
        file = self._resources.enter_context(staging_path.open("xb", buffering=0))  # FFmpeg parses a name as a URL
        self._container = self._resources.enter_context(av.open(file, "w", "mp4", options=dict(MUXER_OPTIONS)))
        self._container.metadata["comment"] = MP4_COMMENT
        self._stream = self._container.add_stream("libx264", self._get_nominal_rate(), dict(ENCODER_OPTIONS))
        encoder = self._stream.codec_context
        encoder.height, encoder.width = self._compose_image(first_frame).shape
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = TIME_BASE
        self._container.start_encoding()
        self._resources.callback(self._flush_encoder)
        self._previous_time_ns = first_frame.t
        self._elapsed_ns = 0
        self._previous_tick = -1
        self._write_frame(first_frame)

    def _write_frame(self, frame: WritableFrame) -> None:
        luma = LIMITED_RANGE_LUMA.take(self._compose_image(frame))
        chroma = np.full((len(luma) // 2, luma.shape[1]), NEUTRAL_CHROMA, np.uint8)
        video_frame = av.VideoFrame.from_ndarray(np.vstack([luma, chroma]), format="yuv420p")
        video_frame.pts = self._advance_playback_time(frame.t)
        video_frame.time_base = TIME_BASE
        self._container.mux(self._stream.encode(video_frame))

    def _flush_encoder(self) -> None:
        self._container.mux(self._stream.encode())

    def _get_nominal_rate(self) -> Fraction:
        frames_per_second = min(self.options.fps / self.options.slow_motion, TICKS_PER_SECOND)
        rate = Fraction(frames_per_second).limit_denominator(MAX_RATE_DENOMINATOR)
        return max(rate, Fraction(1, MAX_RATE_DENOMINATOR))

    def _advance_playback_time(self, time_ns: int) -> int:
        """Return the strictly increasing presentation time, in ticks, of the frame at sensor time `time_ns`."""
        interval_ns = time_ns - self._previous_time_ns
        if not 0 <= interval_ns <= MAX_FRAME_INTERVAL_NS:
            interval_ns = round(SECOND / self.options.fps)
        self._previous_time_ns = time_ns
        self._elapsed_ns += interval_ns
        tick = round(self._elapsed_ns * self.options.slow_motion * TICKS_PER_SECOND / SECOND)
        self._previous_tick = max(self._previous_tick + 1, tick)
        return self._previous_tick

    def _compose_image(self, frame: WritableFrame) -> NDArray[np.uint8]:
        image = frame.image
        if self.options.side_by_side and frame.events_image is not None:
            image = np.hstack([frame.events_image, image])
        return np.pad(image, [(0, side % 2) for side in image.shape], "edge")  # yuv420p needs even sides
