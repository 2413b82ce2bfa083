"""The Python API: frame times, batching, regions, masks and errors."""

from itertools import pairwise

import numpy as np
import pytest

from evhdr_ros.events import MILLISECOND, SECOND, Events, StreamError
from evhdr_ros.network import DEFAULT_WEIGHTS
from evhdr_ros.pipeline import Pipeline, SettingError, Settings
from support import create_moving_square, create_random_events, merge_in_order


def assert_same_frames(actual, expected):
    assert [frame.t for frame in actual] == [frame.t for frame in expected]
    for name in ("radiance", "image"):
        np.testing.assert_array_equal(
            [getattr(frame, name) for frame in actual], [getattr(frame, name) for frame in expected]
        )


@pytest.mark.parametrize("fps", [4, 30, 500])
def test_frames_do_not_depend_on_batching_and_the_end_is_flushed(reconstruct, fps):
    events = create_moving_square()
    expected = reconstruct(events, fps=fps)
    assert [frame.t for frame in expected] == [SECOND + round(k * SECOND / fps) for k in range(1, fps // 2 + 1)]
    splits = [0, 0, 1, *np.sort(np.random.default_rng(0).integers(1, len(events), 50)), len(events)]
    assert_same_frames(reconstruct([events[start:stop] for start, stop in pairwise(splits)], fps=fps), expected)


def test_low_frame_rate_selects_from_the_frames_of_the_nominal_rate(reconstruct):
    events = create_moving_square(0.6)
    assert_same_frames(reconstruct(events, fps=5), reconstruct(events)[5::6])


def test_events_before_a_long_gap_get_their_frame(reconstruct):
    frames = reconstruct([create_moving_square(0.1), create_moving_square(0.1, start=100 * SECOND)], fps=2)
    assert [frame.t for frame in frames] == [1500 * MILLISECOND, 100_500 * MILLISECOND]


@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize("fps", [30, 1000])
def test_square_is_at_its_position_at_the_frame_time(reconstruct, fps, hold):
    log_radiance = np.log(reconstruct(create_moving_square(), fps=fps, hold=hold)[-1].radiance)
    inside, behind = log_radiance[16:24, 26:34].mean(), log_radiance[16:24, 17:22].mean()
    assert inside - behind == pytest.approx(4 * 0.25, rel=0.35)


def test_start_time_warms_up_on_earlier_events(reconstruct):
    events, start_time = create_moving_square(), 1400 * MILLISECOND
    frames, expected = reconstruct(events, start_time=start_time, fps=100), reconstruct(events, fps=100)[40:]
    assert [frame.t for frame in frames] == [frame.t for frame in expected]
    assert np.corrcoef(frames[0].log_image.ravel(), expected[0].log_image.ravel())[0, 1] > 0.9


@pytest.mark.parametrize(("lookahead", "ready_count"), [(True, 13), (False, 14)])
def test_frame_comes_one_window_sooner_without_lookahead(lookahead, ready_count):
    pipeline = Pipeline(64, 48, Settings(lookahead=lookahead, backend="torch"))
    assert len(list(pipeline.push(create_moving_square()))) == ready_count
    assert len(list(pipeline.flush())) == 15 - ready_count


def test_unconsumed_frames_come_with_the_next_call(reconstruct, backend):
    events, pipeline = create_moving_square(), Pipeline(64, 48, backend=backend)
    first = next(pipeline.push(events[:1000]))
    pipeline.push(events[1000:])
    assert_same_frames([first, *pipeline.flush()], reconstruct(events))


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (33, 17)])
def test_any_sensor_size_is_accepted(reconstruct, size):
    last = reconstruct(create_random_events(5000, *size), size)[-1]
    assert last.radiance.shape == last.image.shape == size[::-1]
    assert (last.radiance > 0).all()


def test_contrast_threshold_scales_log_radiance_which_stays_finite(reconstruct):
    events = create_moving_square(contrast=200)
    low, high = (reconstruct(events, contrast_threshold=value, hot_pixels=False)[-1].radiance for value in (0.1, 2))
    assert np.isfinite(high).all()
    assert high.min() > 0
    np.testing.assert_allclose(np.log(high), np.clip(20 * np.log(low), -80, 80), atol=1e-3)


def test_frame_times_before_among_and_after_the_events(reconstruct):
    times = [SECOND + milliseconds * MILLISECOND for milliseconds in (-20, 100, 100, 500, 900, 10**7)]
    frames = reconstruct(create_moving_square(), frame_times=times)
    assert [frame.t for frame in frames] == times
    assert (frames[0].radiance == 1).all()
    assert np.ptp(frames[0].image) == 0 < np.ptp(frames[1].image)
    for frame in frames[4:]:
        np.testing.assert_array_equal(frame.radiance, frames[3].radiance)


def test_looped_events_repeat_the_frames(reconstruct):
    events = create_moving_square()
    assert_same_frames(reconstruct([events, events]), reconstruct(events) * 2)


def test_binning_and_roi_keep_the_radiance_scale(reconstruct):
    events = create_moving_square(side=24, speed=80, corner=(108, 28))
    plain, binned = (reconstruct(events, (256, 96), roi="128x96+100+0", binning=binning)[-1] for binning in (1, 2))
    assert (plain.image.shape, binned.image.shape) == ((96, 128), (48, 64))
    contrasts = [np.ptp(np.percentile(frame.log_image, [50, 99])) for frame in (plain, binned)]
    assert contrasts[1] == pytest.approx(contrasts[0], rel=0.25)


def test_masked_and_hot_pixels_are_dropped(reconstruct, backend):
    events, ones = create_moving_square(1.0), np.ones(2000, int)
    with_hot_pixel = merge_in_order(events, Events.of(SECOND + np.arange(2000) * 490_000, 40 * ones, 41 * ones, ones))
    assert_same_frames(reconstruct(with_hot_pixel, mask=[[40, 41]]), reconstruct(events))
    pipeline = Pipeline(64, 48, backend=backend, draw_events=True)
    frames = list(pipeline.run([with_hot_pixel]))
    assert pipeline.get_statistics().hot_pixel_count == 1
    assert (frames[0].events_image[41, 40], frames[-1].events_image[41, 40]) == (255, 128)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ([[64, 0]], "got x=64, y=0"),
        ([[1.5, 2]], r"got float64 \(1, 2\)"),
        ([[1, 2], [3]], "unequal length"),
        (np.zeros((64, 48), bool), r"shape \(48, 64\).*got bool \(64, 48\)"),
    ],
)
def test_invalid_mask_is_refused(backend, mask, cause):
    with pytest.raises(SettingError, match=cause):
        Pipeline(64, 48, mask=mask, backend=backend)


def test_non_finite_state_is_reset(backend, monkeypatch):
    session = backend.create_session(64, 64)
    monkeypatch.setattr(backend, "create_session", lambda *_: session)
    pipeline, events = Pipeline(64, 48, backend=backend), create_moving_square()
    frames = list(pipeline.push(events[:900]))
    session.write_log_image(np.full((64, 64), np.nan, np.float32))
    frames += pipeline.run([events[900:]])
    assert (len(frames), pipeline.get_statistics().state_reset_count) == (15, 1)
    assert all(np.isfinite(frame.radiance).all() for frame in frames)
    assert frames[-1].log_image.std() > 0.3


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fps": 0}, "fps must be from"),
        ({"fps": float("nan")}, "fps must be from"),
        ({"fps": "30"}, "fps must be a number"),
        ({"binning": 1.5}, "an integer"),
        ({"backend": "cuda"}, "one of auto"),
        ({"roi": "1,2,3,4"}, "WIDTHxHEIGHT"),
        ({"roi": "64x48+1+0"}, "does not lie inside the 64x48"),
        ({"lookahead": False}, "lookahead=False, but the given backend runs with lookahead=True"),
        ({"backend": "tensorrt"}, "backend=tensorrt, but"),
        ({"weights": "other.safetensors"}, "other.safetensors, but"),
    ],
)
def test_invalid_settings_name_the_cause(settings, cause, backend):
    with pytest.raises(SettingError, match=cause):
        Pipeline(64, 48, Settings(**settings), backend=backend)


def test_settings_may_repeat_the_values_of_the_given_backend(reconstruct, backend):
    explicit = {"backend": backend.name, "precision": backend.precision, "weights": str(DEFAULT_WEIGHTS)}
    pipeline = Pipeline(64, 48, Settings(**explicit), backend=backend)
    assert_same_frames(list(pipeline.run([create_moving_square(0.1)])), reconstruct(create_moving_square(0.1)))


def test_oversized_sensor_is_refused():
    with pytest.raises(StreamError, match="4096"):
        Pipeline(5000, 48)
