"""Runs the whole pipeline through simulated situations, and scores its frames against the true radiance."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends import Backend
from evhdr_ros.events import SECOND
from evhdr_ros.pipeline import Pipeline, Settings
from evhdr_training.evaluation.metrics import compute_radiance_scores, tone_map_radiance
from evhdr_training.evaluation.reference_sensor import Image, ReferenceSensor, RenderFunction
from evhdr_training.evaluation.scenarios import CHANGE_TIME, MAINS_FLICKER_HZ, STOP, STOP_TIME, Scenarios
from evhdr_training.simulator.textures import generate_texture

SENSOR_SIZE = 240, 180
DETAIL_SIGMA = 3  # pixels; detail is an image less its Gaussian blur


class TrialResult(NamedTuple):
    scores: dict[str, float]
    log_image: Image  # the last frame
    target: Image  # its true log radiance


class Trials:
    """The trials of one scene. `settings.contrast_threshold` is taken from `sensor`, and `seed` selects its noise."""

    def __init__(
        self, scenarios: Scenarios, settings: Settings, backend: Backend, sensor: ReferenceSensor, seed: int = 0
    ) -> None:
        self._scenarios, self._backend, self._sensor, self._seed = scenarios, backend, sensor, seed
        self._settings = replace(settings, contrast_threshold=sensor.threshold)

    def run_lamp(self) -> TrialResult:
        """A static camera; a lamp goes to +3 stops, then to -2."""
        times = [CHANGE_TIME + offset for offset in (0, 0.3, 1.0, 1.3)]
        render = self._scenarios.create_lamp(times, [0, 3, 3, -2])
        before, bright, dark = self._reconstruct_images(render, [times[0], times[2], times[3] + 0.7])
        scores = {
            "lamp_up_stops": self._measure_lamp(bright - before),
            "lamp_down_stops": self._measure_lamp(dark - before),
        }
        return TrialResult(scores, dark, render(times[3]))

    def run_darkening(self) -> TrialResult:
        """A camera that never moves; a lamp fades by 2.2 stops, with OFF events only."""
        render = self._scenarios.create_lamp([0, 0.3], [0, -2.2], has_background=False)
        (log_image,) = self._reconstruct_images(render, [1.0])
        return TrialResult({"darkening_stops": self._measure_lamp(log_image)}, log_image, render(1.0))

    def run_large_step(self) -> TrialResult:
        """A static camera at 5 frames per second; a lamp rises by 12 stops within 2 ms, and later returns."""
        times = [CHANGE_TIME + offset for offset in (0.01, 0.012, 0.61, 0.612)]
        render = self._scenarios.create_lamp(times, [0, 12, 12, 0])
        before, bright, after = self._reconstruct_images(
            render, [CHANGE_TIME + offset for offset in (0, 0.4, 1.2)], fps=5
        )
        scores = {
            "step_up_stops": self._measure_lamp(bright - before),
            "step_down_stops": self._measure_lamp(after - before),
        }
        return TrialResult(scores, after, render(times[3]))

    def run_occlusion(self) -> TrialResult:
        """A static camera; a figure crosses the scene. The score is that of the background afterward."""
        return self._score_correlation("occlusion", self._scenarios.render_occlusion, CHANGE_TIME + 2, 200)

    def run_stop(self) -> TrialResult:
        """The camera stops for 20 seconds. The score is the correlation with the frame at the stop."""
        render = self._scenarios.render_stop
        at_stop, later = self._reconstruct_images(render, [STOP_TIME, STOP_TIME + 20], sample_rate=100)
        correlation = _compute_correlation(at_stop, later)
        scores = {"stop_correlation_mean": correlation, "stop_correlation_worst": correlation}
        return TrialResult(scores, later, render(STOP_TIME))

    def run_small_object(self) -> TrialResult:
        """A small object moves before a uniform scene. The score is the range of the top quarter of the frame."""
        render = self._scenarios.render_small_object
        (log_image,) = self._reconstruct_images(render, [4.0], sample_rate=60)
        background_range = np.ptp(np.percentile(log_image[: len(log_image) // 4], [1, 99]))
        return TrialResult({"still_background_stops": float(background_range / STOP)}, log_image, render(4.0))

    def run_flicker(self) -> TrialResult:
        """A camera that stops under flickering light."""
        return self._score_correlation("flicker", self._scenarios.render_flicker, STOP_TIME + 1, 800)

    def run_slow_motion(self) -> TrialResult:
        """A camera that moves by 2 pixels per second."""
        return self._score_correlation("slow", self._scenarios.render_slow_motion, 6, 60)

    def run_blink(self) -> TrialResult:
        """A lamp flickers by 2 stops, at 1000 frames per second. The score is the amplitude that is in phase."""
        times = np.arange(300, 500) / 1000
        render = self._scenarios.render_blinking_lamp
        log_images = self._reconstruct_images(render, times.tolist(), sample_rate=2000, fps=1000)
        levels = np.array([self._measure_lamp(log_image) for log_image in log_images])
        amplitude = 4 * np.mean((levels - levels.mean()) * np.sin(math.tau * MAINS_FLICKER_HZ * times))
        scores = {"blink_stops": float(amplitude), "blink_level_error_stops": float(levels.mean() - 1)}
        return TrialResult(scores, log_images[-1], render(times[-1]))

    def run_wide_range(self) -> TrialResult:
        """A pan over patches that span 12 stops. Only the offset is removed."""
        render = self._scenarios.create_wide_range(self._seed)
        (log_image,) = self._reconstruct_images(render, [2.0], sample_rate=300)
        scores = compute_radiance_scores(log_image, render(2.0))
        return TrialResult({f"range_{name}": value for name, value in scores.items()}, log_image, render(2.0))

    def run_frame_rates(self) -> TrialResult:
        """An ordinary pan at three frame rates. The scores are mean correlations."""
        render, times = self._scenarios.render_pan, [0.6, 0.8, 1.0]
        scores = {}
        for fps in (5, 30, 1000):
            log_images = self._reconstruct_images(render, times, fps=fps)
            correlations = list(map(_compute_correlation, log_images, map(render, times)))
            scores[f"pan_correlation_{fps}_fps"] = float(np.mean(correlations))
        return TrialResult(scores, log_images[-1], render(times[-1]))

    def _reconstruct_images(
        self, render: RenderFunction, times: list[float], sample_rate: int = 200, fps: float = 30
    ) -> list[Image]:
        """Return the reconstructed log radiance at each of `times`, which are seconds."""
        height, width = render(0).shape
        frame_times = [round(seconds * SECOND) for seconds in times]
        settings = replace(self._settings, fps=fps)
        pipeline = Pipeline(width, height, settings, frame_times=frame_times, backend=self._backend)
        batches = self._sensor.generate_events(render, times[-1] + 0.05, sample_rate, self._seed)
        return [np.log(frame.radiance) for frame in pipeline.run(batches)]

    def _measure_lamp(self, log_image: Image) -> float:
        inside, outside = self._scenarios.get_lamp_masks()
        return float(log_image[inside].mean() - log_image[outside].mean()) / STOP

    def _score_correlation(self, name: str, render: RenderFunction, seconds: float, sample_rate: int) -> TrialResult:
        (log_image,), target = self._reconstruct_images(render, [seconds], sample_rate), render(seconds)
        details = (image - cv2.GaussianBlur(image, (0, 0), DETAIL_SIGMA) for image in (log_image, target))
        scores = {
            f"{name}_correlation": _compute_correlation(log_image, target),
            f"{name}_detail_correlation": _compute_correlation(*details),
        }
        return TrialResult(scores, log_image, target)


TRIALS: tuple[Callable[[Trials], TrialResult], ...] = (
    Trials.run_lamp,
    Trials.run_darkening,
    Trials.run_large_step,
    Trials.run_occlusion,
    Trials.run_stop,
    Trials.run_small_object,
    Trials.run_flicker,
    Trials.run_slow_motion,
    Trials.run_blink,
    Trials.run_wide_range,
    Trials.run_frame_rates,
)


def create_scenarios(seed: int, scene_files: Sequence[Path] = (), size: tuple[int, int] = SENSOR_SIZE) -> Scenarios:
    """Return the scenarios of one texture, which is procedural or, mostly, a crop of one of `scene_files`."""
    return Scenarios(generate_texture(np.random.default_rng([seed, 99]), scene_files), *size)


def run_trials(
    settings: Settings, sensor: ReferenceSensor, seeds: range, scene_files: Sequence[Path]
) -> Iterator[TrialResult]:
    """Run all TRIALS on the scene of each of `seeds`."""
    backend = settings.open_backend()
    for seed in seeds:
        trials = Trials(create_scenarios(seed, scene_files), settings, backend, sensor, seed)
        yield from (run_trial(trials) for run_trial in TRIALS)


def render_comparison(results: Iterable[TrialResult]) -> NDArray[np.uint8]:
    """Return one column for each result, with its frame above its target."""
    columns = [np.vstack([tone_map_radiance(result.log_image), tone_map_radiance(result.target)]) for result in results]
    return np.rint(255 * np.hstack(columns)).astype(np.uint8)


def summarize_scores(results: Iterable[TrialResult]) -> dict[str, float]:
    """Return the mean of each score over the results that have it, or the minimum if its name ends in `_worst`."""
    values: dict[str, list[float]] = {}
    for result in results:
        for name, value in result.scores.items():
            values.setdefault(name, []).append(value)
    return {
        name: round(float(min(samples) if name.endswith("_worst") else np.mean(samples)), 4)
        for name, samples in values.items()
    }


def _compute_correlation(first: Image, second: Image) -> float:
    """Return Pearson's coefficient, or 0 if an image is uniform."""
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1]) if first.std() and second.std() else 0.0
