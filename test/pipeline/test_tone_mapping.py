import numpy as np
import pytest

from evhdr_ros.events import SECOND
from evhdr_ros.pipeline import Frame, Settings
from evhdr_ros.pipeline.tone_mapping import ToneCurve, ToneMapper


def test_blinking_lamp_does_not_make_the_display_flicker():
    tone_mapper, gray_levels = ToneMapper(), []
    for frame_index in range(90):
        log_image = np.tile(np.linspace(-8, 8, 64, dtype=np.float32), (48, 1))
        log_image[:8, :8] = 20 * (frame_index % 2)
        curve = tone_mapper.update_curve(log_image, SECOND // 30, Settings())
        gray_levels.append(int(curve.map_image(log_image)[30, 32]))
    assert np.abs(np.diff(gray_levels[60:])).max() <= 3


def test_noise_is_not_stretched():
    noise = np.random.default_rng(0).normal(0, 0.05, (48, 64)).astype(np.float32)
    assert ToneMapper().update_curve(noise, SECOND, Settings()).map_image(noise).std() < 4


@pytest.mark.parametrize(("percent", "expected"), [(0, (0, 999)), (1, (10, 989)), (25, (250, 749))])
def test_display_range_excludes_clipped_pixels_and_input_is_unchanged(percent, expected):
    values = np.random.default_rng(0).permutation(1000)
    log_image = values.reshape(25, 40).astype(np.float32)
    assert ToneMapper().update_curve(log_image, SECOND, Settings(tone_clip=percent, tone_smoothing=0))[:2] == expected
    np.testing.assert_array_equal(log_image.ravel(), values)


def test_radiance_is_the_exponential_of_the_log_image():
    log_image = np.linspace(-150, 150, 9999, dtype=np.float32).reshape(99, 101)
    radiance = Frame(0, log_image, 0.5, ToneCurve(0, 1)).radiance
    np.testing.assert_allclose(radiance, np.exp(0.5 * log_image.astype(float)), 1e-5)
