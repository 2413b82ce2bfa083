"""`evhdr info`."""

import json
from typing import TYPE_CHECKING

from evhdr_ros.cli import options
from evhdr_ros.cli.console import show_progress

if TYPE_CHECKING:
    from evhdr_ros.recordings import Recording


def info(
    path: options.Input,
    as_json: options.Json = False,
    topic: options.Topic = None,
    size: options.Size = None,
    time_unit: options.Unit = None,
    columns: options.Columns = None,
) -> None:
    """Print a recording's format, size and counts, before any filter."""
    with options.open_input(path, topic, size, time_unit, columns) as recording:
        summary = summarize_recording(recording)
    print(json.dumps(summary) if as_json else "\n".join(f"{name:<14}{value}" for name, value in summary.items()))


def summarize_recording(recording: "Recording") -> dict[str, object]:
    """Return the fields that `evhdr info` prints, from one pass over the events."""
    import numpy as np

    from evhdr_ros.events import SECOND
    from evhdr_ros.recordings.sensor_size import CoordinateExtent

    event_count = on_count = trigger_count = first_time_ns = last_time_ns = 0
    extent = CoordinateExtent()
    with show_progress("reading") as update_progress:
        for events, progress, triggers in recording.read_chunks():
            trigger_count += len(triggers.t) if triggers else 0
            if len(events):
                first_time_ns = first_time_ns if event_count else int(events.t[0])
                last_time_ns = int(events.t[-1])
                event_count += len(events)
                on_count += int(np.count_nonzero(events.p))
                if not recording.size_is_known:
                    extent.add_events(events)
            update_progress(progress, "reading")
    width, height = recording.size if recording.size_is_known else recording.infer_size(extent)
    duration_ns = last_time_ns - first_time_ns
    return {
        "format": recording.format,
        "width": width,
        "height": height,
        "events": event_count,
        "on": on_count,
        "off": event_count - on_count,
        "start_s": first_time_ns / SECOND,
        "duration_s": duration_ns / SECOND,
        "events_per_s": round(event_count * SECOND / duration_ns) if duration_ns > 0 else None,
        "frames": recording.count_frames(),
        "triggers": trigger_count,
        "truncated": recording.truncated,
    }
