"""The settings of the pipeline, of the applications around it, and of live streams."""

import re
from dataclasses import dataclass

from evhdr_ros.config.constants import BACKENDS, MAX_SENSOR_SIDE, PRECISIONS
from evhdr_ros.config.schema import Schema, SettingError, setting


@dataclass(frozen=True, kw_only=True)
class PipelineSettings(Schema):
    """The settings that determine the frames. Raises `SettingError` for an invalid value."""

    fps: float = setting(30.0, "Frames per second of sensor time.", (0.1, 100_000), live=True)
    events_per_frame: int = setting(
        0, "Split windows by event count; 0 splits them by time.", (0, 16_000_000), live=True
    )
    max_gap: float = setting(10.0, "A gap in the events longer than this many seconds gets no frames.", (0.1, 3600))
    lookahead: bool = setting(True, "Wait for the next window; false saves a window of latency.")
    contrast_threshold: float = setting(0.25, "Change of log radiance that fires one event.", (0.01, 2), live=True)

    roi: str = setting("", "Use only this part of the sensor, as WIDTHxHEIGHT+X+Y.")
    binning: int = setting(1, "Merge squares of this side into one pixel.", (1, 16))
    hot_pixels: bool = setting(True, "Detect hot pixels and drop their events.")
    hold: bool = setting(True, "Step the network only on motion, and keep a static camera's image.")
    max_noise: float = setting(1.0, "Events per pixel per second that `hold` may take for noise.", (0.01, 100))

    tone_min_stops: float = setting(1.5, "Minimum range that the display spans, in stops.", (0.1, 24), live=True)
    tone_clip: float = setting(1.0, "Percent of the pixels shown as black, and as white.", (0, 25), live=True)
    tone_smoothing: float = setting(0.3, "Seconds over which the display range adapts.", (0, 60), live=True)
    tone_gamma: float = setting(1.0, "Above 1 brightens the display's shadows.", (0.2, 5), live=True)

    weights: str = setting("", "Checkpoint file; empty for the shipped weights.")
    backend: str = setting("auto", "Inference backend; auto selects the fastest available.", choices=BACKENDS)
    precision: str = setting("auto", "Arithmetic of the network; auto is the backend's default.", choices=PRECISIONS)
    threads: int = setting(0, "CPU threads for the network; 0 selects automatically.", (0, 256))
    compile: bool = setting(False, "Use torch.compile in the torch backend on CUDA; it starts much slower.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.parse_roi()

    def parse_roi(self) -> tuple[int, int, int, int] | None:
        """Return `roi` as x, y, width and height, or None if it is empty."""
        if not self.roi:
            return None
        if not (match := re.fullmatch(r"(\d{1,9})x(\d{1,9})\+(\d{1,9})\+(\d{1,9})", self.roi)):
            raise SettingError(f"roi must be WIDTHxHEIGHT+X+Y, such as 640x480+320+120, not {self.roi!r}")
        width, height, x, y = map(int, match.groups())
        return x, y, width, height


@dataclass(frozen=True, kw_only=True)
class ApplicationSettings(PipelineSettings):
    """Adds the settings of the node and the command line, which read files, unlike the pipeline."""

    pixel_mask: str = setting("", "File of pixels to drop: an image or .npy, non-zero to drop, or text rows of x y.")


@dataclass(frozen=True, kw_only=True)
class LiveSettings(ApplicationSettings):
    """Adds the settings of a live stream, whose source cannot be paused."""

    sync: str = setting(
        "rate",
        "Frames at `fps`, at `sync_topic`'s stamps or at triggers.",
        choices=("rate", "topic", "rising", "falling"),
    )
    max_wait: float = setting(
        0.03, "Seconds that a window may wait for the network before it is merged.", (0, 3600), live=True
    )
    stale_after: float = setting(0.5, "Seconds without a packet after which the camera is stale.", (0.05, 3600))
    queue_megabytes: int = setting(256, "Bound of the packet queue, and of the window queue.", (1, 16384))
    width: int = setting(0, "The sensor's width, to prepare the network before the first packet.", (0, MAX_SENSOR_SIDE))
    height: int = setting(0, "The sensor's height, likewise.", (0, MAX_SENSOR_SIDE))

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.width) != bool(self.height):
            raise SettingError("width and height go together; set both or neither")
