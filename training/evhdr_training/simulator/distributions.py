"""Random variables that the scene and sensor models share."""

import math

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]
BoolArray = NDArray[np.bool_]


class BatchSampler:
    """Draws arrays of shape `(sequence_count, *shape)` from one seeded generator."""

    def __init__(self, generator: np.random.Generator, sequence_count: int) -> None:
        self.generator, self.sequence_count = generator, sequence_count

    def draw_uniform(self, low: float, high: float, *shape: int) -> FloatArray:
        return low + (high - low) * self.generator.random((self.sequence_count, *shape))

    def draw_log_uniform(self, low: float, high: float, *shape: int) -> FloatArray:
        return np.exp(self.draw_uniform(math.log(low), math.log(high), *shape))

    def draw_normal(self, *shape: int) -> FloatArray:
        return self.generator.standard_normal((self.sequence_count, *shape))

    def draw_bernoulli(self, probability: float, *shape: int) -> BoolArray:
        return self.draw_uniform(0, 1, *shape) < probability

    def draw_integers(self, count: int, *shape: int) -> NDArray[np.int64]:
        return self.generator.integers(count, size=(self.sequence_count, *shape))


class SmoothSignal:
    """Smooth random functions of time with unit variance: each is the sum of two sinusoids."""

    def __init__(self, sampler: BatchSampler, time_scale: FloatArray | float, *shape: int) -> None:
        """`time_scale` is in windows per radian, and must broadcast to `(sequence_count, *shape, 1)`."""
        self._frequencies = np.stack([sampler.draw_uniform(0.5, 2.5, *shape, 1) / time_scale for _ in range(2)])
        self._phases = np.stack([sampler.draw_uniform(0, math.tau, *shape, 1) for _ in range(2)])
        self._amplitudes = np.stack([sampler.draw_normal(*shape, 1) for _ in range(2)]).astype(np.float32)

    def evaluate_at(self, times: FloatArray) -> FloatArray:
        """Return the values at `times` (windows), with shape `(sequence_count, *shape, len(times))`."""
        # NumPy vectorizes only the float32 sine. The phase is wrapped in float64, so long sequences keep precision.
        start_phases = ((self._frequencies * times[0] + self._phases) % math.tau).astype(np.float32)
        phases = start_phases + self._frequencies.astype(np.float32) * (times - times[0]).astype(np.float32)
        return (self._amplitudes * np.sin(phases)).sum(0)
