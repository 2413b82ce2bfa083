"""No command replaces an input, or a file that evhdr did not write."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from evhdr_ros.recordings.images import encode_image
from evhdr_ros.recordings.output_guard import OutputError, OutputGuard, OutputType
from formats import write_ros2_bag
from support import create_moving_square

OUTPUT_NAMES = ["out.h5", "out.mp4", "out.mcap", "out_bag", "out"]
IMAGE = encode_image(np.eye(48, 64, dtype=np.uint8))
pytestmark = pytest.mark.usefixtures("backend")


def read_tree(directory):
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


@pytest.fixture
def assert_refused(run_evhdr, tmp_path):
    """A function that runs a command, and checks that it fails with `cause` and changes no file."""

    def check_command(cause, *arguments):
        expected_tree = read_tree(tmp_path)
        assert cause in run_evhdr(*arguments).status
        assert read_tree(tmp_path) == expected_tree

    return check_command


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_own_output_is_replaced_only_with_force_and_a_first_frame(
    run_evhdr, assert_refused, recording_path, tmp_path, name
):
    command = "reconstruct", recording_path, "-o", name
    assert run_evhdr(*command, "--end", 0.1).status == 0
    assert_refused("--force replaces it", *command)
    assert_refused("no events lie between", *command, "--force", "--start", 9)
    assert_refused("No such file", "reconstruct", "absent", "-o", name, "--force")
    old_tree = read_tree(tmp_path)
    assert ": 1 frames" in run_evhdr(*command, "--force", "--end", 0.03).stdout
    new_tree = read_tree(tmp_path)
    assert new_tree != old_tree
    assert new_tree.keys() == old_tree.keys() - {tmp_path / "out" / f"frame_00000{index}.png" for index in (1, 2)}


def test_unrelated_files_in_an_output_directory_are_kept(run_evhdr, recording_path, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("user data")
    for _ in range(2):
        assert run_evhdr("reconstruct", recording_path, "-o", "out", "--force", "--end", 0.03).status == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["frame_000000.png", "images.txt", "notes.txt"]


@pytest.mark.parametrize("create_alias", [os.symlink, os.link])
def test_input_is_not_replaced_through_a_link(assert_refused, recording_path, create_alias):
    create_alias(recording_path, "alias.h5")
    assert_refused("is an input", "reconstruct", recording_path, "-o", "alias.h5", "--force")
    assert_refused("is an input", "reconstruct", "alias.h5", "-o", recording_path, "--force")


@pytest.mark.parametrize(
    ("option", "path"),
    [("--frame-times", "out/images.txt"), ("--pixel-mask", "out/frame_000000.png"), ("--weights", "out/images.txt")],
)
def test_own_output_is_not_replaced_while_it_is_an_input(run_evhdr, assert_refused, recording_path, option, path):
    assert run_evhdr("reconstruct", recording_path, "-o", "out", "--end", 0.03).status == 0
    assert_refused("is an input", "reconstruct", recording_path, "-o", "out", "--force", option, path)


def test_redirected_standard_input_is_not_replaced(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(IMAGE)
    saved_descriptor = os.dup(0)
    try:
        with path.open("rb") as file:
            os.dup2(file.fileno(), 0)
            with pytest.raises(OutputError, match="is an input"):
                OutputGuard(path, OutputType.PNG, force=True, inputs=["-"])
    finally:
        os.dup2(saved_descriptor, 0)
        os.close(saved_descriptor)


def test_pipes_are_never_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "a.png").write_bytes(IMAGE)
    OutputGuard(tmp_path / "a.png", OutputType.PNG, force=True, inputs=[tmp_path / "pipe", None, ""])
    with pytest.raises(OutputError, match="not a regular file"):
        OutputGuard(tmp_path / "pipe", OutputType.PNG, force=True)


def test_bags_are_not_altered(assert_refused, recording_path, tmp_path):
    bag_path = write_ros2_bag(tmp_path / "bag", create_moving_square(), (64, 48))
    shutil.copytree(bag_path, "other_bag")
    (storage_path,) = (path for path in bag_path.iterdir() if path.name != "metadata.yaml")
    assert_refused("is an input", "reconstruct", bag_path, "-o", bag_path, "--format", "bag", "--force")
    assert_refused("never replaced", "reconstruct", bag_path, "-o", storage_path, "--format", "mcap", "--force")
    for input_path in (bag_path, bag_path / "metadata.yaml"):
        assert_refused("would alter the input", "reconstruct", input_path, "-o", bag_path / "new.mcap")
    assert_refused("never replaced", "reconstruct", recording_path, "-o", "other_bag", "--force")
    Path("other_bag/metadata.yaml").unlink()
    assert_refused("never replaced", "reconstruct", recording_path, "-o", "other_bag", "--force")


def test_event_camera_dataset_is_not_altered(assert_refused, tmp_path):
    (tmp_path / "ecd" / "images").mkdir(parents=True)
    (tmp_path / "ecd" / "events.txt").write_text("0.1 1 2 1\n")
    (tmp_path / "ecd" / "images" / "frame_00000000.png").write_bytes(IMAGE)
    assert_refused("never replaced", "reconstruct", "ecd", "-o", "ecd/events.txt", "--format", "h5", "--force")
    assert_refused("never replaced", "reconstruct", "ecd", "-o", "ecd/images", "--force")
    assert_refused("would alter the input", "reconstruct", "ecd/events.txt", "-o", "ecd", "--force")
    (tmp_path / "ecd" / "images.txt").write_text("0.100000000 images/frame_00000000.png\n")
    assert_refused("never replaced", "reconstruct", "other.raw", "-o", "ecd", "--force")


@pytest.mark.parametrize("name", ["a.onnx", "a.engine"])
def test_export_replaces_neither_a_foreign_file_nor_its_weights(assert_refused, name):
    Path(name).write_text("user data")
    assert_refused("never replaced", "export", "-o", name, "--size", "32x32", "--force")
    assert_refused("is an input", "export", "-o", name, "--size", "32x32", "--force", "--weights", name)


@pytest.mark.parametrize("output_type", OutputType)
def test_no_output_type_replaces_a_recording(recording_path, output_type):
    with pytest.raises(OutputError, match="choose another output"):
        OutputGuard(recording_path, output_type, force=True)


def test_training_outputs_are_recognized_only_as_their_own_type(tmp_path):
    (tmp_path / "PNG").write_bytes(IMAGE)
    with (tmp_path / "VALIDATION_CLIPS").open("wb") as file:
        np.savez(file, calibration=[1], check=[2])
    save_file({f"features.{index}": np.zeros(1, np.float16) for index in range(26)}, tmp_path / "LPIPS_WEIGHTS")
    with h5py.File(tmp_path / "SIMULATED_RECORDING", "w") as file:
        file["events/ts"], file["images/image000000000"] = [0.0], [[1.0]]
        file.attrs.update(sensor_resolution=(1, 1), contrast_threshold=0.25)
    for path in tmp_path.iterdir():
        OutputGuard(path, OutputType[path.name], force=True)
        for other_type in set(OutputType) - {OutputType[path.name]}:
            with pytest.raises(OutputError):
                OutputGuard(path, other_type, force=True)


@pytest.mark.parametrize("name", ["recipe.yaml", "weights.safetensors", "checkpoint-500"])
def test_training_run_does_not_adopt_foreign_files(tmp_path, name):
    (tmp_path / name).write_text("data: {batch: 2}")
    with pytest.raises(OutputError, match="never replaced"):
        OutputGuard(tmp_path, OutputType.TRAINING_RUN, force=True)


def test_file_created_during_a_run_is_not_replaced(tmp_path):
    guard = OutputGuard(tmp_path / "a.png", OutputType.PNG, force=True)
    (tmp_path / "a.png").write_text("user data")
    with pytest.raises(OutputError, match="never replaced"), guard.stage_output() as staging_path:
        staging_path.write_bytes(IMAGE)
    assert read_tree(tmp_path) == {tmp_path / "a.png": b"user data"}
