"""Time units of text and array files: their names, their inference, and conversion to nanoseconds."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evhdr_ros.events import SECOND
from evhdr_ros.recordings.file_errors import InvalidDataError, RecordingError

UNIT_EXPONENTS = {"s": 9, "ms": 6, "us": 3, "ns": 0}  # a unit is 10^exponent nanoseconds
UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
UNIT_PATTERNS = {
    "s": r"s|secs?|seconds?",
    "ms": r"ms(?:ecs?|econds?)?|milli[- ]?s(?:ecs?|econds?)?",
    "us": r"[uµμ]s(?:ecs?|econds?)?|micro[- ]?s(?:ecs?|econds?)?",
    "ns": r"ns(?:ecs?|econds?)?|nano[- ]?s(?:ecs?|econds?)?",
}

DAY_S = 86_400
UNIX_TIME_RANGE_S = 9e8, 4e9  # the years 1998 to 2096
MAX_UPTIME_S = 1e7
MAX_EVENT_RATE = 4e8  # per second; no sensor sustains more
MIN_EVENTS_FOR_RATE = 100
MIN_EXCERPT_EVENTS, MIN_EXCERPT_DURATION_S = 1000, 1e-3
SAMPLE_LENGTH = 4096


class PlausibleRange(NamedTuple):
    min_rate: float  # events per second
    max_rate: float
    max_duration_s: float


# By the resolution that a unit implies. Sensors count microseconds; finer timestamps come from simulators or from
# floating-point arithmetic, and coarser ones from rounding, so those need a more typical recording to be plausible.
MICROSECOND_RESOLUTION = PlausibleRange(10, MAX_EVENT_RATE, DAY_S)
FINE_RESOLUTION = PlausibleRange(1e3, 1e8, DAY_S)
COARSE_RESOLUTION = PlausibleRange(1e3, 1e8, 300)
# The durations from which a unit is plausible as the default, competes with an implausible default, and is selected.
MIN_DEFAULT_DURATION_S, MIN_CANDIDATE_DURATION_S, MIN_SELECTED_DURATION_S = 2e-4, 0.01, 0.1

log = logging.getLogger(__name__)


class TimeSample(NamedTuple):
    """Timestamps, as stored, of evenly spaced events."""

    times: NDArray[np.float64]
    covered_count: int  # the number of events that `times` was drawn from
    total_count: float  # the number of events in the file; may be an estimate


class UnitHypothesis(NamedTuple):
    """What a recording would be if its timestamps had one unit."""

    start_s: float
    duration_s: float
    event_rate: float
    limits: PlausibleRange

    @property
    def is_unix_time(self) -> bool:
        return UNIX_TIME_RANGE_S[0] < self.start_s < UNIX_TIME_RANGE_S[1]

    @property
    def is_possible(self) -> bool:
        has_valid_start = self.start_s < MAX_UPTIME_S or self.is_unix_time
        return has_valid_start and self.duration_s < DAY_S and self.event_rate <= MAX_EVENT_RATE

    @property
    def is_sensor_excerpt(self) -> bool:
        is_short = MIN_EXCERPT_DURATION_S <= self.duration_s < MIN_SELECTED_DURATION_S
        return is_short and self.limits is MICROSECOND_RESOLUTION

    def is_plausible(self, min_duration_s: float) -> bool:
        has_usual_rate = self.limits.min_rate <= self.event_rate <= self.limits.max_rate
        return self.is_possible and has_usual_rate and min_duration_s <= self.duration_s <= self.limits.max_duration_s


def parse_time_unit(word: str) -> str | None:
    """Return the key of `UNIT_EXPONENTS` that `word` spells, such as `ms` for `msec`, or None."""
    return next((unit for unit, pattern in UNIT_PATTERNS.items() if re.fullmatch(pattern, word.strip(), re.I)), None)


def infer_time_unit(
    path: Path, batches: Iterable[tuple[NDArray, float]], is_decimal: bool, layout_unit: str | None = None
) -> str:
    """Return the only plausible unit of a file's timestamps, or raise a `RecordingError` that names `--time-unit`.

    `batches` yields the timestamps as stored, each with the fraction of the file read; batches after the first are read
    only if the first is ambiguous. `is_decimal` tells whether they are stored as floats or with a decimal point.
    `layout_unit` is the unit that the file's layout normally has.
    """
    example = None
    for sample in _iterate_samples(batches):
        if unit := _select_unit(sample, is_decimal, layout_unit):
            if unit != layout_unit:
                log.info("%s: inferred that times are in %s; --time-unit overrides it", path, UNIT_NAMES[unit])
            return unit
        example = sample.times[len(sample.times) // 2]
    if example is None:
        return "s"  # there are no events to convert
    raise RecordingError(
        path, f"the unit of times such as {example:.15g} is ambiguous; give --time-unit s, ms, us or ns"
    )


def convert_to_nanoseconds(times: ArrayLike, unit: str) -> NDArray[np.int64]:
    """Convert integer or float `times` in `unit`. Raises `InvalidDataError` if one is not finite or overflows."""
    values, scale = np.asarray(times), 10 ** UNIT_EXPONENTS[unit]
    if not values.size:
        return values.astype(np.int64)
    is_float = values.dtype.kind == "f"
    values = np.ascontiguousarray(values, np.float64) if is_float else values.astype(np.int64)
    largest_ns = max(float(values.max()), -float(values.min())) * scale
    if not largest_ns < 2.0**62:
        raise InvalidDataError(f"the timestamp {largest_ns / scale:g} {unit} is out of range")
    if not is_float:
        values *= scale
        return values
    if largest_ns < 1e6 * SECOND:
        return np.rint(values * scale).astype(np.int64)
    # A float64 Unix time has a precision of a quarter of a microsecond, so finer digits are rounding noise.
    return np.rint(values * (scale / 1000)).astype(np.int64) * 1000


def _iterate_samples(batches: Iterable[tuple[NDArray, float]]) -> Iterator[TimeSample]:
    """Yield a sample of the first batch, unless it is unordered, and then one of the whole file."""
    parts: list[NDArray[np.float64]] = []
    event_count, sampled_count, stride = 0, 0, 1
    for times, progress in batches:
        times = times[np.isfinite(times)]
        if not len(times):
            continue
        if not parts:
            stride = max(round(len(times) / progress) // (64 * SAMPLE_LENGTH), 1)
            first_times = times[:: len(times) // SAMPLE_LENGTH + 1].astype(np.float64)
            if np.count_nonzero(np.diff(first_times) < 0) < len(first_times) / 4:
                sampled_count = len(times)
                yield TimeSample(first_times, len(times), len(times) / progress)
        parts.append(times[-event_count % stride :: stride].astype(np.float64))
        event_count += len(times)
    if event_count > sampled_count:
        yield TimeSample(np.concatenate(parts), event_count, event_count / progress)


def _select_unit(sample: TimeSample, is_decimal: bool, layout_unit: str | None) -> str | None:
    hypotheses = {unit: _create_hypothesis(sample, unit) for unit in UNIT_EXPONENTS}
    has_fractions = bool((sample.times != np.rint(sample.times)).any())
    for unit, hypothesis in hypotheses.items():
        # Integers near 1.7e9 or 1.7e12 may also be an uptime in a finer unit.
        is_unique = {"s": has_fractions, "ms": has_fractions or hypothesis.event_rate > 10}.get(unit, True)
        if hypothesis.is_unix_time and is_unique:
            return unit

    looks_like_seconds = has_fractions or (is_decimal and hypotheses["s"].duration_s < 100)
    default_unit = layout_unit or ("s" if looks_like_seconds else "us")
    default = hypotheses.pop(default_unit)
    if sample.total_count < MIN_EVENTS_FOR_RATE or not default.duration_s:
        return default_unit if default.start_s < UNIX_TIME_RANGE_S[1] else None

    # A short excerpt of a sensor's stream also looks like a long, sparse recording in the next larger unit.
    may_be_excerpt = sample.total_count >= MIN_EXCERPT_EVENTS and default.limits is COARSE_RESOLUTION
    if may_be_excerpt and not layout_unit and any(hypothesis.is_sensor_excerpt for hypothesis in hypotheses.values()):
        return None

    if default.is_plausible(MIN_DEFAULT_DURATION_S):
        # Only an alternative with a sensor's resolution casts doubt on the layout's unit.
        is_ambiguous = any(
            hypothesis.is_plausible(MIN_SELECTED_DURATION_S)
            and (not layout_unit or hypothesis.limits is MICROSECOND_RESOLUTION)
            for hypothesis in hypotheses.values()
        )
        return None if is_ambiguous else default_unit

    candidates = [unit for unit, hypothesis in hypotheses.items() if hypothesis.is_plausible(MIN_CANDIDATE_DURATION_S)]
    if not candidates:
        return default_unit if default.is_possible else None
    candidate = hypotheses[candidates[0]]
    is_conclusive = candidate.limits is MICROSECOND_RESOLUTION or not default.is_possible
    is_selected = len(candidates) == 1 and is_conclusive and candidate.duration_s >= MIN_SELECTED_DURATION_S
    return candidates[0] if is_selected else None


def _create_hypothesis(sample: TimeSample, unit: str) -> UnitHypothesis:
    times = np.sort(sample.times)
    seconds_per_unit = 10.0 ** (UNIT_EXPONENTS[unit] - 9)
    start = times[len(times) // 2]
    # The longest intervals between quantiles are left out: they hold outliers and pauses.
    intervals = np.sort(np.diff(times[np.linspace(0, len(times) - 1, 21).astype(int)]))
    covered_s = float(intervals[:-3].mean()) * len(intervals) * seconds_per_unit
    event_rate = sample.covered_count / covered_s if covered_s else np.inf

    offsets_us = (times - start) * seconds_per_unit * 1e6
    if _are_multiples(offsets_us, 1000):
        limits = COARSE_RESOLUTION
    elif _are_multiples(offsets_us, 1):
        limits = MICROSECOND_RESOLUTION
    else:  # simulators write seconds or nanoseconds, so the other units need a lower rate
        limits = FINE_RESOLUTION if unit in ("s", "ns") else FINE_RESOLUTION._replace(max_rate=1e7)
    return UnitHypothesis(abs(float(start)) * seconds_per_unit, sample.total_count / event_rate, event_rate, limits)


def _are_multiples(values_us: NDArray[np.float64], step_us: int) -> bool:
    errors_us = np.abs(values_us - step_us * np.rint(values_us / step_us))
    return bool(np.mean(errors_us < 0.02) > 0.95)
