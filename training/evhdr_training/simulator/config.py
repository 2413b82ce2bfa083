"""The `simulator` section of a recipe. Field names are recipe keys."""

from dataclasses import dataclass

from evhdr_ros.config.schema import Schema, setting

FRACTION_LIMITS = (0, 1)


@dataclass(frozen=True, kw_only=True)
class SimulatorConfig(Schema):
    """The probability of each situation in a simulated sequence, and the limits of its motion."""

    stops: float = setting(0.5, "Fraction of sequences whose motion stops and restarts.", FRACTION_LIMITS)
    longest_stop: int = setting(4000, "Maximum duration of a stop, in windows.", (4, 1_000_000))
    sparse: float = setting(0.1, "Fraction with a still camera, small objects and a blank background.", FRACTION_LIMITS)
    still: float = setting(0.07, "Fraction with a still camera and ordinary objects.", FRACTION_LIMITS)
    wide_range: float = setting(0.3, "Fraction with an illumination map of up to 18 stops.", FRACTION_LIMITS)
    changing_light: float = setting(0.14, "Fraction with light sources that switch or fade.", FRACTION_LIMITS)
    flicker: float = setting(0.1, "Fraction with flickering light.", FRACTION_LIMITS)
    slowest: float = setting(0.35, "Minimum typical speed, in pixels per window at 30 frames/s.", (0.01, 50))
    fastest: float = setting(12.0, "Maximum typical speed.", (0.01, 50))
    very_slow: float = setting(0.1, "Fraction with a speed of 1/8 to 1 times `slowest`.", FRACTION_LIMITS)
    very_fast: float = setting(0.08, "Fraction with a speed of 1 to 2 times `fastest`.", FRACTION_LIMITS)
    time_dilation: float = setting(0.22, "Fraction sampled at 45 to 900 frames/s instead of 30.", FRACTION_LIMITS)
    objects: int = setting(4, "Maximum number of layers in front of the background.", (0, 16))
    substeps: int = setting(3, "Images rendered between two bins of a voxel grid.", (1, 16))
