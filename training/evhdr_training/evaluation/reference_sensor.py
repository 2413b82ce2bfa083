"""A simple event sensor for the trials. It shares no code with the training simulator, so their errors differ."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import SECOND, Events

Image = NDArray[np.float32]
RenderFunction = Callable[[float], Image]  # seconds to log radiance, (height, width)


class ReferenceSensor(NamedTuple):
    """Each pixel fires whenever its log radiance has moved by its threshold since its last event."""

    threshold: float = 0.25
    mismatch: float = 0.08  # relative deviation of the threshold between pixels
    polarity_mismatch: float = 0.0  # the same, between one pixel's ON and OFF thresholds
    imbalance: float = 0.0  # log of the ON threshold over `threshold`, and of `threshold` over the OFF threshold
    noise_rate: float = 0.1  # events per pixel per second

    def generate_events(self, render: RenderFunction, seconds: float, sample_rate: int, seed: int) -> Iterator[Events]:
        """Return one ordered batch for each of `sample_rate` images per second, which are interpolated linearly."""
        generator = np.random.default_rng(seed)
        first_image = render(0)
        width = first_image.shape[1]
        previous = first_image.ravel()
        thresholds = self.threshold * np.exp(self.mismatch * generator.standard_normal(previous.size, np.float32))
        skew = np.exp(self.imbalance + self.polarity_mismatch * generator.standard_normal(previous.size, np.float32))
        on_thresholds, off_thresholds = thresholds * skew, thresholds / skew
        reference = previous + thresholds * (generator.random(previous.size, np.float32) - 0.5)

        for sample_index in range(round(seconds * sample_rate)):
            current = render((sample_index + 1) / sample_rate).ravel()
            steps = np.where(current > reference, on_thresholds, -off_thresholds)
            counts = ((current - reference) / steps).astype(np.int32)
            fired = np.flatnonzero(counts)
            pixels = np.repeat(fired, counts[fired])
            ordinals = np.arange(1, len(pixels) + 1) - np.repeat(counts[fired].cumsum() - counts[fired], counts[fired])
            crossings = reference[pixels] + ordinals.astype(np.float32) * steps[pixels]
            fractions = (crossings - previous[pixels]) / (current[pixels] - previous[pixels] + 1e-12)

            noise_count = generator.poisson(self.noise_rate * previous.size / sample_rate)
            polarities = np.append(steps[pixels] > 0, generator.random(noise_count) < 0.5)
            pixels = np.append(pixels, generator.integers(previous.size, size=noise_count))
            fractions = np.append(fractions.clip(0, 1), generator.random(noise_count, np.float32))
            order = np.argsort(fractions)
            times = (sample_index + fractions[order].astype(np.float64)) * SECOND / sample_rate
            y, x = np.divmod(pixels[order], width)
            yield Events.of(times.astype(np.int64), x, y, polarities[order])
            reference[fired] += counts[fired] * steps[fired]
            previous = current


UNBALANCED_SENSOR = ReferenceSensor(mismatch=0.12, polarity_mismatch=0.08, imbalance=0.15, noise_rate=0.3)
