from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
import torch

from evhdr_ros.events import BINS, SECOND
from evhdr_ros.events.host_voxelizer import HostVoxelizer
from evhdr_ros.events.voxel_grid import SensorRegion
from evhdr_ros.events.windowing import Window
from evhdr_ros.recordings.images import encode_image
from evhdr_training.errors import TrainingError
from evhdr_training.simulator import texture_bank
from evhdr_training.simulator.config import SimulatorConfig
from evhdr_training.simulator.distributions import BatchSampler
from evhdr_training.simulator.export import STEADY_MOTION, write_validation_clips
from evhdr_training.simulator.layers import draw_scene_traits
from evhdr_training.simulator.lighting import LightingModel
from evhdr_training.simulator.motion import StopSchedule, VelocityModel
from evhdr_training.simulator.rendering import Layer, Pose
from evhdr_training.simulator.scene_files import read_scene_file, select_scene_files
from evhdr_training.simulator.scene_simulator import SceneSimulator
from evhdr_training.simulator.sensor import SensorParameters
from evhdr_training.simulator.sensor_simulator import BatchShape, SensorSimulator
from evhdr_training.simulator.texture_bank import TextureBank

SIZE = 32
RAMP, STEP, CONSTANT = np.linspace(0, 6, 9), [0] + [3] * 16, [0] * 201  # log radiance, four substeps per window


@pytest.fixture(scope="module")
def bank():
    return TextureBank(3)


def observe_uniform_light(log_levels, **parameters):
    """Return the signed counts, (windows, SIZE, SIZE), and each window's events."""
    layers = np.array([[Layer(0, 0, 0, 1, 0, 0, 1, 0)]])
    textures = torch.zeros(1, 512, 512)
    simulator = SensorSimulator(
        textures, textures, layers, SensorParameters(**parameters), BatchShape(1, SIZE, SIZE), 0
    )
    poses = np.array([[[Pose(1, 0, 0, 0, 1, 0, level, level)] for level in log_levels]])
    results = [
        simulator.simulate_events(poses[:, start : start + 5], 0, SECOND) for start in range(0, len(log_levels) - 1, 4)
    ]
    return torch.cat([windows.voxels[0].sum(1) for _, windows in results]), [events for events, _ in results]


def count_signed_events(log_levels, **parameters):
    return observe_uniform_light(log_levels, **parameters)[0].sum(0).round()


def create_model(model_type, *arguments, **config_changes):
    """Return a model of 200 sequences, and their traits."""
    sampler, config = BatchSampler(np.random.default_rng(0), 200), replace(STEADY_MOTION, **config_changes)
    traits = draw_scene_traits(sampler, config)
    return model_type(sampler, config, traits, *arguments), traits


def test_ideal_sensor_events_sum_to_radiance_change(bank):
    config = replace(STEADY_MOTION, changing_light=0.5)
    voxels, targets = SceneSimulator(bank, config, BatchShape(6, 32, 64), [0], SensorParameters(0.2)).simulate_windows(
        13
    )
    change = targets[-1] - targets[0]
    assert change.abs().max() > 1
    assert (0.2 * voxels[1:].sum((0, 2)) - change).abs().max() < 0.401


def test_voxels_match_pipeline_voxelizer(bank):
    sensor = SensorParameters(0.1, noise_rate=1, noise_pair_fraction=0.5, hot_pixel_fraction=0.02, refractory_time=0.01)
    events, windows = SceneSimulator(bank, STEADY_MOTION, BatchShape(1, 32, 64), [1], sensor).simulate_events(0, SECOND)
    grid = np.zeros((32, 64, BINS), np.float32)
    HostVoxelizer(SensorRegion(0, 0, 64, 32)).fill_grid(grid, Window(0, SECOND, (events,), None))
    assert len(events) > 32 * 64  # more than the initial capacity of the event log
    assert (np.diff(events.t) >= 0).all()
    np.testing.assert_allclose(windows.voxels[0, 0].permute(1, 2, 0), grid, atol=2e-3)


def test_output_depends_on_seed_and_not_on_chunk_length(bank):
    first, same, chunked, other = (
        SceneSimulator(bank, SimulatorConfig(), BatchShape(4, 32, 32), [seed]) for seed in (5, 5, 5, 6)
    )
    voxels = first.simulate_windows(4).voxels
    assert torch.equal(voxels, same.simulate_windows(4).voxels)
    assert not torch.equal(voxels, other.simulate_windows(4).voxels)
    chunked_voxels = torch.cat([chunked.simulate_windows(window_count).voxels for window_count in (1, 3)])
    assert (chunked_voxels - voxels).abs().sum() < 0.01 * voxels.abs().sum()


def test_threshold_variations():
    assert count_signed_events(RAMP).std() < 0.6
    assert count_signed_events(RAMP, mismatch=0.2).std() > 3
    assert count_signed_events(RAMP, jitter=0.3).std() > 1
    assert count_signed_events(RAMP, imbalance=0.3).mean() == pytest.approx(20 / np.exp(0.3), abs=1)
    assert count_signed_events(-RAMP, imbalance=0.3).mean() == pytest.approx(-20 * np.exp(0.3), abs=1)
    striped = count_signed_events(RAMP, column_stripe=0.1)
    assert striped[:, ::2].mean() / striped[:, 1::2].mean() == pytest.approx(np.exp(0.2), abs=0.02)
    counts, events = observe_uniform_light(RAMP, event_weight=0.25)
    assert (counts.sum(0).mean(), sum(map(len, events)) / SIZE**2) == pytest.approx((20, 80), rel=0.02)


def test_refractory_time_and_latency():
    counts, events = observe_uniform_light(RAMP, refractory_time=0.2, resets_reference=1)
    assert counts.sum(0).max() <= 7.01  # one event per 0.2 + 0.1 windows
    assert np.diff(events[0].t[(events[0].x == 0) & (events[0].y == 0)]).min() >= 0.199 * SECOND
    assert observe_uniform_light(STEP)[0][1:].sum() == 0
    assert observe_uniform_light(STEP, time_constant=20)[0][1:].sum(0).mean() > 2
    assert observe_uniform_light(STEP, tail_fraction=0.3, tail_time_constant=1.5)[0][1:].sum(0).mean() > 1


def test_noise_sources():
    expected_count = 0.02 * 50 * SIZE**2
    counts, events = observe_uniform_light(CONSTANT, noise_rate=0.02, noise_on_fraction=0.75)
    assert (sum(map(len, events)), 2 * counts.sum()) == pytest.approx((expected_count, expected_count), rel=0.15)
    counts, events = observe_uniform_light(CONSTANT, noise_rate=0.02, noise_pair_fraction=1)
    assert counts.abs().max() < 1e-3 and sum(map(len, events)) == pytest.approx(2 * expected_count, rel=0.15)
    assert count_signed_events(CONSTANT, leak_rate=0.2).mean() == pytest.approx(10, rel=0.2)
    assert 25 < count_signed_events(CONSTANT, hot_pixel_fraction=0.04).count_nonzero() < 60
    _, events = observe_uniform_light(CONSTANT[:25], crosstalk_probability=0.1, readout_period=3)
    assert [len(batch) > 0 for batch in events] == [False, False, True] * 2


def test_event_losses():
    assert count_signed_events(RAMP, event_loss_fraction=0.25).mean() == pytest.approx(15, abs=0.7)
    assert (count_signed_events(RAMP, dead_pixel_fraction=0.2) == 0).float().mean() == pytest.approx(0.2, abs=0.04)
    _, events = observe_uniform_light(np.linspace(0, 20, 201), window_loss_fraction=0.3)
    assert 7 < sum(len(batch) == 0 for batch in events) < 24


def test_stops_are_abrupt_or_gradual_and_bounded_by_longest_stop():
    schedule = StopSchedule(BatchSampler(np.random.default_rng(0), 200), SimulatorConfig(stops=1, longest_stop=500))
    factors = schedule.compute_speed_factor(np.arange(570.0))
    decreases = -np.diff(factors)
    assert (decreases == 1).any() and ((decreases > 0) & (decreases < 0.5)).any()
    assert (factors[:, 60:400] == 0).all(1).any()
    assert (factors[:, 60:] > 0).any(1).all()


def test_camera_speed_follows_config():
    def measure_median_speed(**config_changes):
        model, _ = create_model(VelocityModel, 192, **config_changes)
        return np.median(np.hypot(*model.compute_velocity(np.arange(30.0, 60))[:, 0, :2].swapaxes(0, 1)))

    typical_speed = measure_median_speed()
    assert 1.5 < typical_speed < 2.5
    assert measure_median_speed(very_slow=1) < 0.4 * typical_speed
    assert measure_median_speed(very_fast=1) > 1.5 * typical_speed
    assert measure_median_speed(time_dilation=1) < 0.4 * typical_speed
    assert measure_median_speed(still=1) == 0


def test_target_omits_only_unresolved_flicker():
    times = np.arange(0, 60, 1 / 12)
    for time_dilation, minimum, maximum in ((0, 0.02, 0.25), (1, 0.6, 0.95)):
        model, _ = create_model(LightingModel, flicker=1, time_dilation=time_dilation)
        sensor_flickers, target_flickers = (
            np.ptp(light, axis=-1).max(1) > 0.05 for light in model.compute_illumination(times)
        )
        assert sensor_flickers.mean() > 0.85
        assert minimum < target_flickers.sum() / sensor_flickers.sum() < maximum


def test_changing_light_is_local_and_spans_stops():
    model, traits = create_model(LightingModel, changing_light=1)
    ranges = np.ptp(model.compute_illumination(np.arange(200.0))[1], axis=-1) / np.log(2)
    assert np.median(ranges[traits.is_light_patch]) > 2 > 4 * np.median(ranges[:, 0])


def test_scene_file_formats(tmp_path):
    radiance = np.tile(np.geomspace(0.01, 1000, 64, dtype=np.float32), (48, 1))
    (tmp_path / "a.exr").write_bytes(encode_image(radiance))
    cv2.imwrite(str(tmp_path / "b.hdr"), np.dstack([radiance] * 3))
    for name in ("c.png", "d.log16.png"):
        cv2.imwrite(str(tmp_path / name), np.tile(np.linspace(0, 255, 64).astype("u1"), (48, 1)))
    with av.open(tmp_path / "e.mp4", "w") as video:
        stream = video.add_stream("libx264", 30, width=64, height=48)
        for frame_index in range(16):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64), 15 * frame_index, "u1"), "gray")))
        video.mux(stream.encode())
    for name, expected_stops in (("a.exr", 16.6), ("b.hdr", 16.6), ("d.log16.png", 16)):
        (image,), is_linear = read_scene_file(tmp_path / name)
        assert is_linear
        assert np.ptp(np.log2(image)) == pytest.approx(expected_stops, abs=0.1)
    assert len(read_scene_file(tmp_path / "e.mp4").images) == 8
    assert not read_scene_file(tmp_path / "c.png").is_linear
    assert all(tensor.isfinite().all() for tensor in TextureBank(12, [tmp_path]).get_tensors())


def test_scene_directories_are_merged_and_split_disjointly(tmp_path):
    directories = [tmp_path / "scenes", tmp_path / "photos"]
    for directory in directories:
        directory.mkdir()
        for index in range(30):
            (directory / f"{directory.name}{index}.png").touch()
    training, held_out = (set(select_scene_files(directories, held_out)) for held_out in (False, True))
    assert {path.parent for path in training} == set(directories)
    assert held_out and not training & held_out and len(training | held_out) == 60


def test_worker_processes_match_threads_and_report_unreadable_files(bank, tmp_path, monkeypatch):
    monkeypatch.setattr(texture_bank, "MIN_TEXTURES_FOR_PROCESSES", 0)
    torch.testing.assert_close(TextureBank(3).get_tensors(), bank.get_tensors())
    (tmp_path / "a.png").write_text("not an image")
    with pytest.raises(TrainingError, match=r"a\.png: cannot decode"):
        TextureBank(1, [tmp_path]).get_tensors()


def test_validation_clips_have_backend_layout(tmp_path):
    write_validation_clips(tmp_path / "clips.npz")
    clips = np.load(tmp_path / "clips.npz")
    assert (clips["calibration"].shape, clips["check"].shape) == ((12, 16, 64, 64, BINS), (1, 25, 96, 128, BINS))
    assert all(clip.dtype == np.int8 and np.count_nonzero(clip) > 0.01 * clip.size for clip in clips.values())
