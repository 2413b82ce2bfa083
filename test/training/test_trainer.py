import json
import logging
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evhdr_ros.errors import EvhdrError
from evhdr_ros.events import SECOND
from evhdr_ros.network import DEFAULT_WEIGHTS, Architecture, read_architecture
from evhdr_ros.pipeline import Pipeline, Settings
from evhdr_training import trainer as trainer_module
from evhdr_training.checkpoint import load_checkpoint
from evhdr_training.errors import TrainingError
from evhdr_training.job import TrainingJob
from evhdr_training.recipe import load_recipe
from evhdr_training.trainer import Trainer, run_training
from formats import write_event_utils
from support import create_moving_square, run_command

CPU = torch.device("cpu")
TINY_OVERRIDES = [
    "data.size=32",
    "data.large_size=32",
    "data.large_width=64",
    "data.frames=3",
    "data.tiles=2",
    "training.epochs=1",
    "training.validation=0",
    "training.sequences_per_epoch=12",
    "training.unet_updates=3",
]
RELEASED_RUN = Path(__file__).with_name("released_run")  # version 0.1.0, stopped after the first of two epochs
RELEASED_OVERRIDES = [
    *(f"network.{key}=2" for key in ("features", "width4", "width8", "width16", "memory")),
    *("network.neighbours=0", "data.size=32", "data.frames=3", "data.tiles=2"),
    *("training.epochs=2", "training.validation=0", "training.sequences_per_epoch=8"),
]
UNAVAILABLE_MODULES = ["lpips", "av", "rosbags", "mcap", "hdf5plugin", "lz4", "zstandard", "aedat"]
MINIMAL_MAIN = (
    f"import sys; sys.modules.update(dict.fromkeys({UNAVAILABLE_MODULES})); import evhdr_training.cli as c; c.main()"
)
RANK_PROGRAM = """
import os, sys, torch, torch.distributed as dist
from pathlib import Path
from evhdr_training.job import TrainingJob
from evhdr_training.recipe import load_recipe
from evhdr_training.trainer import Trainer
dist.init_process_group("gloo")
directory = Path(sys.argv[1])
trainer = Trainer(TrainingJob(load_recipe("smoke", sys.argv[2:]), directory / "run"), torch.device("cpu"))
trainer.train()
(inputs,) = trainer.step._inputs.values()
torch.save((trainer.step.network.state_dict(), inputs.clip.voxels), directory / f"rank{dist.get_rank()}.pt")
dist.destroy_process_group()
"""


def load_tiny_recipe(name="smoke", *overrides):
    return load_recipe(name, [*TINY_OVERRIDES, *overrides])


def load_weights(run_directory):
    return load_file(run_directory / "weights.safetensors")


def read_tensorboard(run_directory):
    return EventAccumulator(str(run_directory / "tensorboard")).Reload()


def test_paper_recipe_writes_weights_that_pipeline_loads(tmp_path, lpips_path):
    progress = run_training(
        TrainingJob(load_tiny_recipe("paper", "training.validation=1"), tmp_path, lpips_weights=lpips_path)
    )
    assert (progress.updates, progress.skipped) == (3, 0)
    settings = Settings(weights=str(tmp_path / "weights.safetensors"), backend="torch")
    assert len(list(Pipeline(64, 48, settings).run([create_moving_square()]))) == 15
    assert max(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 16 << 20
    tags = read_tensorboard(tmp_path).Tags()
    assert {"training/l1", "training/lpips", "training/consistency", "unet/loss"} <= set(tags["scalars"])
    assert tags["images"]


def test_training_lowers_loss_on_held_out_sequences(tmp_path, caplog):
    narrow = [f"network.{key}=8" for key in ("features", "width4", "width8", "width16", "memory")]
    recipe = load_tiny_recipe(
        "smoke", *narrow, "training.sequences_per_epoch=240", "training.rate=1e-2", "training.initialisation=kaiming"
    )
    trainer = Trainer(TrainingJob(recipe, tmp_path), CPU)

    def measure_loss():
        stream = trainer.sampler.create_stream([99], next(trainer.sampler.cycle_streams([0])).shape)
        for _ in range(2):
            trainer.step.train_sequence(stream, learning_rate=0)
        metrics, _ = trainer.step.collect_metrics()
        return sum(metrics.values()) - metrics["gradient_norm"]

    initial_loss = measure_loss()
    with caplog.at_level(logging.INFO):
        trainer.train()
    assert measure_loss() < 0.6 * initial_loss
    assert "training: 1 updates, 0 skipped, loss" in caplog.text  # standard error is not a terminal


@pytest.mark.parametrize("component", ["alignment", "attention", "lstm"])
def test_network_components_can_be_disabled(tmp_path, component):
    recipe = load_tiny_recipe("smoke", f"network.{component}=false", "data.large_share=0.5")
    assert run_training(TrainingJob(recipe, tmp_path)).skipped == 0
    assert getattr(read_architecture(tmp_path / "weights.safetensors"), component) is False


def test_killed_run_resumes_to_identical_weights(tmp_path, lpips_path):
    """The subprocesses also show that training on scenes needs none of `UNAVAILABLE_MODULES`."""
    scene_directories = [tmp_path / "scenes", tmp_path / "photos"]
    for directory in scene_directories:
        directory.mkdir()
        cv2.imwrite(str(directory / "a.webp"), np.random.default_rng(0).integers(255, size=(64, 64), dtype=np.uint8))
    overrides = ["training.epochs=5", "loss.consistency=0.2", "loss.lpips=1", "loss.lpips_stages=1", "data.coast=1"]

    recipe, data_paths = load_tiny_recipe("smoke", *overrides), tuple(scene_directories)
    run_training(TrainingJob(recipe, tmp_path / "complete", data_paths=data_paths, lpips_weights=lpips_path))
    command = [sys.executable, "-c", MINIMAL_MAIN, "fit", "--recipe=smoke", f"--output={tmp_path / 'killed'}"]
    command += [f"--set={override}" for override in TINY_OVERRIDES + overrides]
    command += [f"--lpips={lpips_path}", *(f"--data={directory}" for directory in scene_directories)]
    manifest_path = tmp_path / "killed/checkpoint.json"
    with subprocess.Popen(command) as process:
        while process.poll() is None and not manifest_path.exists():
            time.sleep(0.01)
        process.kill()
    assert json.loads(manifest_path.read_text())["epoch"] < 5
    assert "resuming" in run_command(*command).stderr
    torch.testing.assert_close(load_weights(tmp_path / "killed"), load_weights(tmp_path / "complete"), rtol=0, atol=0)
    assert [path.name for path in (tmp_path / "complete").glob("checkpoint-*")] == ["checkpoint-15"]
    with pytest.raises(TrainingError, match=r"another recipe .*data\.coast"):
        run_training(TrainingJob(load_tiny_recipe(), tmp_path / "complete"))


def test_released_run_resumes_with_its_optimizer_state(tmp_path):
    run_directory = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    user_copy = shutil.copytree(run_directory / "checkpoint-2", run_directory / "checkpoint-2-backup")
    trainer = Trainer(TrainingJob(load_recipe("smoke", RELEASED_OVERRIDES), run_directory), CPU)
    stored_state = load_checkpoint(RELEASED_RUN).state_dicts
    torch.testing.assert_close(trainer.step.optimizer.state_dict(), stored_state["optimiser"], rtol=0, atol=0)
    torch.testing.assert_close(dict(trainer.step.network.state_dict()), stored_state["network"], rtol=0, atol=0)
    progress = trainer.train()
    assert (progress.epoch, progress.updates, progress.skipped) == (2, 4, 0)
    assert (user_copy / "0.safetensors").exists()


def test_two_ranks_see_different_data_and_keep_identical_weights(tmp_path):
    (tmp_path / "rank.py").write_text(RANK_PROGRAM)
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    addresses = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"
    run_command(*torchrun, *addresses, tmp_path / "rank.py", tmp_path, *TINY_OVERRIDES, env=environment)
    (first_weights, first_voxels), (second_weights, second_voxels) = (
        torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1)
    )
    assert not torch.equal(first_voxels, second_voxels)
    torch.testing.assert_close(first_weights, second_weights, rtol=0, atol=0)
    torch.testing.assert_close(load_weights(tmp_path / "run"), dict(first_weights), rtol=0, atol=0)
    run_training(TrainingJob(load_tiny_recipe(), tmp_path / "single"))
    name = "reconstruct.head.weight"
    assert 0 < (load_weights(tmp_path / "single")[name] - first_weights[name]).abs().max() < 0.02


def test_non_finite_update_is_skipped_and_counted(tmp_path):
    trainer = Trainer(TrainingJob(load_tiny_recipe(), tmp_path), CPU)
    factors = iter([1, torch.nan, 1])
    trainer.step.network.reconstruct.head.bias.register_hook(lambda gradient: gradient * next(factors))
    progress = trainer.train()
    assert (progress.updates, progress.skipped) == (3, 1)
    assert all(tensor.isfinite().all() for tensor in load_weights(tmp_path).values())


def test_timed_run_warms_up_after_slow_start_and_saves_weights_between_epochs(tmp_path, monkeypatch):
    clock = type("Clock", (), {"now": 0.0, "monotonic": lambda self: self.now, "sleep": lambda self, seconds: None})()
    monkeypatch.setattr(trainer_module, "time", clock)
    recipe = load_tiny_recipe("smoke", "training.sequences_per_epoch=1000", "training.save_interval=2")
    trainer, observations = Trainer(TrainingJob(recipe, tmp_path, minutes=1), CPU), []
    clock.now, train_sequence = 30.0, trainer.step.train_sequence

    def train_for_ten_seconds(stream, learning_rate):
        observations.append((learning_rate / recipe.training.rate, (tmp_path / "weights.safetensors").exists()))
        train_sequence(stream, learning_rate)
        clock.now += 10

    trainer.step.train_sequence = train_for_ten_seconds
    trainer.train()
    relative_rates, had_weights = zip(*observations, strict=True)
    assert relative_rates == pytest.approx([0.05, 0.96, 0.49], abs=0.01)
    assert had_weights == (False, False, True)


def test_fine_tuning_mixes_recordings_with_simulation(tmp_path):
    (tmp_path / "bags").mkdir()
    frames = [
        (SECOND + index * SECOND // 10, np.tile(np.arange(60, 124, dtype=np.uint8), (48, 1))) for index in (1, 2, 3)
    ]
    write_event_utils(tmp_path / "bags/a.h5", create_moving_square(), (64, 48), frames)
    recipe = load_tiny_recipe("smoke", "data.longest=1", "training.sequences_per_epoch=16")
    trainer = Trainer(
        TrainingJob(recipe, tmp_path / "run", initial_weights=DEFAULT_WEIGHTS, data_paths=(tmp_path / "bags",)), CPU
    )
    streams = trainer.sampler.cycle_streams([0, 0, 0])
    assert {next(streams).source.is_recorded for _ in range(4)} == {True, False}
    assert trainer.train().skipped == 0
    assert read_architecture(tmp_path / "run/weights.safetensors") == Architecture()


def test_teacher_adds_distillation_term(tmp_path):
    run_training(
        TrainingJob(
            load_tiny_recipe("smoke", "data.coast=1", "data.streams=1"), tmp_path, teacher_weights=DEFAULT_WEIGHTS
        )
    )
    assert all(event.value > 0 for event in read_tensorboard(tmp_path).Scalars("training/distillation"))
    assert read_architecture(tmp_path / "weights.safetensors").features == 16
    with pytest.raises(TrainingError, match="teacher must also have"):
        run_training(
            TrainingJob(load_tiny_recipe("smoke", "network.neighbours=2"), tmp_path, teacher_weights=DEFAULT_WEIGHTS)
        )


def test_empty_data_directory_is_rejected_before_writing(tmp_path):
    with pytest.raises(TrainingError, match="not a recording, nor a directory with"):
        run_training(TrainingJob(load_tiny_recipe(), tmp_path / "run", data_paths=(tmp_path,)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["recipe.yaml", "weights.safetensors", "checkpoint.json"])
def test_foreign_file_in_output_directory_is_preserved(tmp_path, name):
    (tmp_path / name).write_text("base: smoke")
    with pytest.raises(EvhdrError, match="never replaced"):
        run_training(TrainingJob(load_tiny_recipe(), tmp_path))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "base: smoke")]


@pytest.mark.parametrize("argument", ["initial_weights", "teacher_weights"])
def test_input_weights_in_output_directory_are_preserved(tmp_path, argument):
    run_directory = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    weights_path = Path(shutil.copy(DEFAULT_WEIGHTS, run_directory / "weights.safetensors"))
    with pytest.raises(EvhdrError, match="is an input"):
        run_training(TrainingJob(load_tiny_recipe(), run_directory, **{argument: weights_path}))
