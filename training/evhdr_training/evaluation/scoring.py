"""Runs the pipeline over a recording, and scores its output at the time of each reference frame."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from evhdr_ros.events import SECOND, Events
from evhdr_ros.pipeline import Pipeline, Settings
from evhdr_ros.recordings import Recording, RecordingError
from evhdr_training.data import references
from evhdr_training.errors import TrainingError
from evhdr_training.evaluation import metrics
from evhdr_training.losses.perceptual import PerceptualDistance

PROTOCOLS = {
    "fitted": "frames from the seventh on, each image fitted in gain and offset",
    "evreal": "frames from the second on, images not fitted; LPIPS uses VGG, not AlexNet",
}
FIRST_SCORED_INDEX = {"fitted": 6, "evreal": 1}
EVREAL_WARM_UP_SECONDS = 10
DISPLAYED_FRAME_COUNT = 4


@dataclass
class Report:
    """The mean scores of one set of weights, and those of a uniform gray image as a baseline."""

    protocol: str
    frame_count: int
    scores: dict[str, float]
    baseline_scores: dict[str, float]
    comparison_image: NDArray[np.uint8]  # output frames above their references

    def to_dict(self) -> dict[str, object]:
        """Return the JSON form, without the image."""
        return {"protocol": self.protocol, "frames": self.frame_count, **self.scores, "flat_grey": self.baseline_scores}


def format_reports(reports: Mapping[str, Report]) -> str:
    """Return a table with one column per labeled report. All must be of the same recording and protocol."""
    first = next(iter(reports.values()))
    columns = [*((label, report.scores) for label, report in reports.items()), ("flat gray", first.baseline_scores)]
    width = 2 + max(len(label) for label, _ in columns)
    lines = [f"protocol: {first.protocol} ({PROTOCOLS[first.protocol]})", f"{first.frame_count} frames"]
    lines.append(" " * 22 + "".join(f"{label:>{width}}" for label, _ in columns))
    lines += [f"{name:<22}" + "".join(f"{scores[name]:>{width}.4f}" for _, scores in columns) for name in first.scores]
    return "\n".join(lines)


class FrameSelection(NamedTuple):
    """Indices of a recording's reference frames."""

    reconstructed: range
    scored: range


def select_frames(
    frame_times: list[int], first_event_time: int, protocol: str, span: tuple[float, float]
) -> FrameSelection:
    """Select the frames to score, and those to reconstruct for them. `frame_times` are ascending nanoseconds.

    `span` is in seconds from the first event or, for `evreal`, from the earlier of the first event and the first frame.
    """
    origin = min([first_event_time, *frame_times[:1]]) if protocol == "evreal" else first_event_time
    seconds = [(time_ns - origin) / SECOND for time_ns in frame_times]
    first_scored = max(bisect_left(seconds, span[0]), FIRST_SCORED_INDEX[protocol])
    end_index = sum(time <= span[1] for time in seconds)
    first_reconstructed = bisect_left(seconds, span[0] - EVREAL_WARM_UP_SECONDS) if protocol == "evreal" else 0
    return FrameSelection(range(first_reconstructed, end_index), range(first_scored, end_index))


class _ScoreAccumulator:
    def __init__(self, fits_images: bool, perceptual: PerceptualDistance | None) -> None:
        self._fits_images, self._perceptual = fits_images, perceptual
        self._values: dict[str, list[float]] = defaultdict(list)
        self._previous_error: NDArray | None = None

    def add_frame(self, image: NDArray, reference: NDArray, log_radiances: tuple[NDArray, NDArray] | None) -> None:
        if self._fits_images:
            image = metrics.fit_gain_and_offset(image, reference)
        scores, error = metrics.compute_image_scores(image, reference), image - reference
        if self._perceptual:
            tensors = (torch.from_numpy(2 * values[None] - 1).float() for values in (image, reference))
            scores["lpips"] = self._perceptual(*tensors).item()
        if self._previous_error is not None:
            scores["temporal_consistency"] = float(np.abs(error - self._previous_error).mean())
        self._previous_error = error
        if log_radiances:
            scores |= metrics.compute_radiance_scores(*log_radiances)
        for name, value in scores.items():
            self._values[name].append(value)

    def compute_means(self) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in self._values.items()}


def evaluate_recording(
    recording: Recording,
    settings: Settings,
    protocol: str = "fitted",
    perceptual: PerceptualDistance | None = None,
    span: tuple[float, float] = (0, math.inf),
) -> Report:
    """Score the pipeline with `settings` against the frames of `recording` within `span` (see `select_frames`).

    LPIPS is omitted without `perceptual`. Raises `TrainingError` for an unknown `protocol`, and `RecordingError` if no
    frame is selected or the frames do not match the sensor.
    """
    if protocol not in PROTOCOLS:
        raise TrainingError(f"protocol must be {' or '.join(PROTOCOLS)}, got {protocol!r}")
    frame_times = [frame.t for frame in recording.frames()]
    reconstructed, scored = select_frames(frame_times, int(next(recording.events()).t[0]), protocol, span)
    if not scored:
        raise RecordingError(recording.path, f"none of {len(frame_times)} frames is left to score in {span} s")
    batches = recording.events()
    if reconstructed.start:
        batches = _drop_events_before(batches, frame_times[reconstructed.start - 1])
    pipeline = Pipeline(*recording.size, settings, frame_times=frame_times[reconstructed.start : reconstructed.stop])
    reference_frames = islice(recording.frames(), reconstructed.start, None)

    output_scores, baseline_scores = (_ScoreAccumulator(protocol == "fitted", perceptual) for _ in range(2))
    displayed = scored[len(scored) // (2 * DISPLAYED_FRAME_COUNT) :: math.ceil(len(scored) / DISPLAYED_FRAME_COUNT)]
    comparisons = []
    for index, frame, (_, stored_image) in zip(reconstructed, pipeline.run(batches), reference_frames, strict=False):
        if index not in scored:
            continue
        references.check_frame_size(recording, stored_image)
        output_radiances = baseline_radiances = None
        if references.is_hdr(stored_image):
            target, valid_mask = references.estimate_log_radiance(stored_image)
            reference = metrics.tone_map_radiance(target)
            output_radiances = np.log(frame.radiance[valid_mask]), target[valid_mask]
            baseline_radiances = np.zeros_like(target[valid_mask]), target[valid_mask]
        else:
            reference = references.convert_to_grayscale(stored_image).astype(np.float64) / 255
        output_scores.add_frame(frame.image / 255, reference, output_radiances)
        baseline_scores.add_frame(np.full_like(reference, 0.5), reference, baseline_radiances)
        if index in displayed:
            comparisons.append(np.vstack([frame.image, np.rint(255 * reference).astype(np.uint8)]))
    means = output_scores.compute_means(), baseline_scores.compute_means()
    return Report(protocol, len(scored), *means, np.hstack(comparisons))


def _drop_events_before(batches: Iterable[Events], start_ns: int) -> Iterator[Events]:
    for events in batches:
        is_kept = events.t >= start_ns
        if is_kept.any():
            yield events[is_kept]
