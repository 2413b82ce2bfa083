"""The `evhdr reconstruct` command."""

import math
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Option

from evhdr_ros.cli import options
from evhdr_ros.config.schema import SettingError
from evhdr_ros.config.settings import ApplicationSettings

FrameSource = Enum("FrameSource", {name: name for name in ("frames", "rising", "falling")})  # type: ignore[misc]
STDIN_PATH = Path("/dev/stdin")


@options.add_setting_options()
def reconstruct(
    input_path: options.Input,
    output: Annotated[
        Path, Option("--output", "-o", help="NAME.h5, .mp4 or .mcap, or a directory NAME[.png16|.exr|.bag].")
    ],
    force: options.Force = False,
    output_format: Annotated[
        str | None, Option("--format", help="h5, mp4, png, png16, exr, bag or mcap; overrides the name.")
    ] = None,
    start: Annotated[float, Option(min=0, max=1e9, help="Seconds after the first event.")] = 0.0,
    end: Annotated[float, Option(min=0, help="Seconds after the first event.", show_default=False)] = math.inf,
    frame_times: Annotated[Path | None, Option(help="File of seconds in the recording's clock, one per row.")] = None,
    at: Annotated[
        FrameSource | None, Option(help="A frame at each of the recording's own frames or trigger edges.")
    ] = None,
    slow_motion: Annotated[float, Option(min=0.01, max=10_000, help="Play the .mp4 this many times slower.")] = 1.0,
    side_by_side: Annotated[bool, Option("--side-by-side", help="Show the events beside the .mp4's image.")] = False,
    topic: options.Topic = None,
    size: options.Size = None,
    time_unit: options.Unit = None,
    columns: options.Columns = None,
    *,
    settings: ApplicationSettings,
) -> None:
    """Convert a recording to HDR video."""
    from evhdr_ros.cli.conversion import Conversion
    from evhdr_ros.recordings.writers import WriteOptions, open_writer

    if not end > start:
        raise SettingError(f"--end must be greater than --start; got {end:g} and {start:g}")
    if not math.isfinite(slow_motion):
        raise SettingError(f"--slow-motion must be finite; got {slow_motion}")
    if sum(map(bool, (frame_times, at, settings.events_per_frame))) > 1:
        raise SettingError("give only one of --frame-times, --at and --events-per-frame")
    if [str(input_path), str(frame_times), settings.pixel_mask].count("-") > 1:
        raise SettingError("only one of INPUT, --frame-times and --pixel-mask can be standard input")
    mask_path = _resolve_sidecar_path(settings.pixel_mask)
    frame_times_path = _resolve_sidecar_path(frame_times)
    inputs = input_path, mask_path, frame_times_path, settings.weights
    writer = open_writer(output, WriteOptions(force, settings.fps, slow_motion, side_by_side, inputs), output_format)
    writer.guard.check_outside_recording(input_path)
    with options.open_input(input_path, topic, size, time_unit, columns) as recording:
        conversion = Conversion(recording, settings, (start, end))
        conversion.write_frames(writer, mask_path, frame_times_path, at.value if at else None)


def _resolve_sidecar_path(path: Path | str | None) -> Path | None:
    if not path:
        return None
    return STDIN_PATH if str(path) == "-" else Path(path).expanduser()
