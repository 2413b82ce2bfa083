"""The `evhdr bench` command."""

import json
from typing import Annotated

from typer import Option

from evhdr_ros.cli import console, options
from evhdr_ros.config.settings import ApplicationSettings


@options.add_setting_options("fps", "binning", "roi", *options.NETWORK_SETTINGS)
def bench(
    size: Annotated[str, Option(metavar="WxH", help="The sensor's size.")] = "346x260",
    event_rate: Annotated[float, Option(min=0.01, max=200, help="Millions of events per second.")] = 1.0,
    seconds: Annotated[float, Option(min=0.1, max=600, help="Approximate duration of the measurement.")] = 3.0,
    as_json: options.Json = False,
    *,
    settings: ApplicationSettings,
) -> None:
    """Time each stage on this machine, from evt3 bytes to both images."""
    from evhdr_ros.cli.stage_timing import time_stages

    width, height = console.parse_size(size) or (0, 0)
    backend_description, stage_ms = time_stages(width, height, event_rate * 1e6, settings, seconds)
    total_ms = sum(stage_ms.values())
    frame_rate = 1000 / total_ms
    if as_json:
        print(json.dumps({"backend": backend_description, "ms_per_frame": stage_ms, "frames_per_s": frame_rate}))
        return
    print(f"{size} at {event_rate:g} M events/s, {backend_description}; median milliseconds per frame")
    for stage, milliseconds in (stage_ms | {"total": total_ms}).items():
        print(f"  {stage:<22}{milliseconds:8.2f}")
    decoding_ms = stage_ms["decode"] + stage_ms["cut"]
    node_frame_rate = 1000 / max(total_ms - decoding_ms, decoding_ms)  # the node decodes in a separate thread
    advice = "" if node_frame_rate >= settings.fps else "; the node will merge windows, unless you set binning or roi"
    print(f"{frame_rate:.1f} frames/s in one thread, with fps={settings.fps:g}{advice}")
