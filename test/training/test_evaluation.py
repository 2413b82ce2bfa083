"""`evhdr-train simulate` and `evhdr-train evaluate`."""

import json
import shutil

import numpy as np
import pytest
from skimage.metrics import structural_similarity
from typer.testing import CliRunner

from evhdr_ros.errors import EvhdrError
from evhdr_ros.events import SECOND, Events
from evhdr_ros.network import DEFAULT_WEIGHTS
from evhdr_ros.pipeline import Pipeline, Settings
from evhdr_ros.recordings import open_recording
from evhdr_training.cli import app
from evhdr_training.evaluation.scoring import evaluate_recording, select_frames
from formats import write_event_utils
from support import get_shared_path


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def simulated_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "scene.h5"
    run_command("simulate", "-o", path, "--size", "96x64", "--seconds", 1)
    return path


def test_simulated_recording_scores_better_than_gray(simulated_path, lpips_path, backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = json.loads(run_command("evaluate", simulated_path, "--json", "--lpips", lpips_path))
    assert (report["protocol"], report["frames"], report["picture"]) == ("fitted", 24, "scene-fitted.png")
    assert (tmp_path / "scene-fitted.png").exists()
    for name in ("mse", "lpips", "error_stops", "temporal_consistency"):
        assert report[name] < report["flat_grey"][name]
    assert 0.5 < report["slope"] < 1.3


def test_several_weights_are_compared_and_name_their_images(simulated_path, backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    shutil.copy(DEFAULT_WEIGHTS, "mine/weights.safetensors")
    options = "--no-lpips", "--end", 0.3, "--weights", "shipped", "--weights", "mine/weights.safetensors"
    lines = run_command("evaluate", simulated_path, *options).splitlines()
    assert lines[2].split() == ["shipped", "mine", "flat", "gray"]
    name, shipped_mse, copy_mse, gray_mse = lines[3].split()
    assert name == "mse" and float(shipped_mse) == pytest.approx(float(copy_mse), abs=2e-3) != float(gray_mse)
    assert {path.name for path in tmp_path.glob("*.png")} == {"scene-fitted-shipped.png", "scene-fitted-mine.png"}


def test_commands_never_replace_inputs_or_foreign_files(simulated_path, tmp_path):
    foreign_path, recording_content = tmp_path / "notes.h5", simulated_path.read_bytes()
    foreign_path.write_text("notes")
    with pytest.raises(EvhdrError, match="is an input"):
        run_command("evaluate", simulated_path, "-o", simulated_path, "--force")
    with pytest.raises(EvhdrError, match="--force"):
        run_command("simulate", "-o", simulated_path)
    for command in (["evaluate", simulated_path], ["simulate"], ["lpips"], ["probe"]):
        with pytest.raises(EvhdrError, match="never replaced"):
            run_command(*command, "-o", foreign_path, "--force")
    assert (foreign_path.read_text(), simulated_path.read_bytes()) == ("notes", recording_content)


def test_evreal_origin_is_earlier_of_first_frame_and_first_event():
    frame_times = [index * SECOND for index in range(100, 130)]
    late_event, early_event = 102 * SECOND, 98 * SECOND
    assert select_frames(frame_times, late_event, "evreal", (15, 20)) == (range(5, 21), range(15, 21))
    assert select_frames(frame_times, early_event, "evreal", (15, 20)) == (range(3, 19), range(13, 19))
    assert select_frames(frame_times, late_event, "fitted", (15, 20)) == (range(23), range(17, 23))


def test_evreal_scores_unfitted_frames_after_ten_seconds_of_warm_up(simulated_path, backend, tmp_path):
    with open_recording(simulated_path) as recording:
        events = Events.concatenate(list(recording.events()))
    events = Events.of(15 * events.t + SECOND // 4, events.x, events.y, events.p)  # two frames per second
    frame_times = [index * SECOND // 2 for index in range(30)]
    images = np.random.default_rng(0).integers(60, 200, (30, 64, 96), np.uint8)
    path = write_event_utils(tmp_path / "slow.h5", events, (96, 64), list(zip(frame_times, images, strict=True)))
    with open_recording(path) as recording:
        report = evaluate_recording(recording, Settings(), "evreal", span=(12, 13))
        events = Events.concatenate(list(recording.events()))

    # The first reconstructed window ends at 2 s, ten seconds before the cut, and starts at the frame before.
    warm_up_events = events[events.t >= frame_times[3]]
    frames = list(Pipeline(96, 64, Settings(), frame_times=frame_times[4:27]).run([warm_up_events]))
    pairs = [(frame.image / 255, image / 255) for frame, image in zip(frames[-3:], images[24:27], strict=True)]
    ssim_options = {"data_range": 1, "gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    assert report.frame_count == 3
    assert report.scores["mse"] == pytest.approx(np.mean([np.square(np.subtract(*pair)) for pair in pairs]), rel=1e-9)
    assert report.scores["ssim"] == pytest.approx(
        np.mean([structural_similarity(*pair, **ssim_options) for pair in pairs])
    )
    assert report.baseline_scores["mse"] == pytest.approx(np.square(images[24:27] / 255 - 0.5).mean())


def test_shipped_weights_on_mug_recording(backend):
    with open_recording(get_shared_path("recordings/mug.h5")) as recording:
        default, float32 = (
            evaluate_recording(recording, Settings(precision=precision)) for precision in ("auto", "float32")
        )
    assert default.baseline_scores["ssim"] == pytest.approx(0.41, abs=0.005)
    assert default.scores["ssim"] >= max(0.73, float32.scores["ssim"] - 0.005)
