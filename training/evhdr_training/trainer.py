"""The training loop, on one process or data-parallel under torchrun.

Each epoch's streams are determined by the seed, the epoch and the rank, so a checkpoint contains no data state.
"""

import logging
import math
import os
import time
from contextlib import ExitStack, closing

import torch
import torch.distributed as dist
from torch import nn

from evhdr_ros.network import load_network, save_network
from evhdr_ros.network.model import Network
from evhdr_ros.recordings import ReadOptions
from evhdr_training.checkpoint import Checkpoint, TrainingProgress, save_checkpoint
from evhdr_training.data.recordings import RecordingDataset
from evhdr_training.data.streams import SeedDomain, StreamSampler
from evhdr_training.job import RECIPE_NAME, WEIGHTS_NAME, TrainingJob
from evhdr_training.losses.consistency import EventPredictor, pretrain_predictor
from evhdr_training.losses.objective import Objective
from evhdr_training.losses.perceptual import PerceptualDistance
from evhdr_training.metrics_logger import MetricsLogger
from evhdr_training.optimizer import compute_learning_rate
from evhdr_training.recipe import Recipe
from evhdr_training.simulator.sensor_simulator import can_simulate_on
from evhdr_training.simulator.texture_bank import TextureBank
from evhdr_training.training_step import TrainingStep
from evhdr_training.validation import Validator

MAX_PRETRAINING_FRACTION = 0.1  # of `minutes`
METRICS_INTERVAL = 20  # updates; reading the metrics is the loop's only synchronization with the device

logger = logging.getLogger(__name__)


def run_training(job: TrainingJob) -> TrainingProgress:
    """Train or resume `job` on a GPU if there is one, and return its totals. Raises `EvhdrError` for invalid input."""
    has_cuda = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if has_cuda else torch.device("cpu")
    if has_cuda:
        torch.cuda.set_device(device)
    torch.set_flush_denormal(True)  # inactive units produce subnormal gradients, which are slow on a CPU
    with ExitStack() as stack:
        if "RANK" in os.environ:
            dist.init_process_group("cpu:gloo,cuda:nccl" if has_cuda else "gloo")
            stack.callback(dist.destroy_process_group)
        return Trainer(job, device).train()


class Trainer:
    """Builds the components of `job` on `device`, restoring its checkpoint if it has one. Only `train` writes files."""

    def __init__(self, job: TrainingJob, device: torch.device) -> None:
        construction_start = time.monotonic()
        self._job, self._rank = job, dist.get_rank() if dist.is_initialized() else 0
        self._recipe = recipe = job.resolve_recipe()
        scene_directories, recording_paths = job.classify_data()
        checkpoint = job.open_output_directory(recipe)
        self._is_resumed = checkpoint is not None
        self.progress = checkpoint.progress if checkpoint else TrainingProgress()
        self._resumed_seconds, self._time_origin = self.progress.seconds, construction_start - self.progress.seconds

        perceptual = PerceptualDistance(job.lpips_weights, recipe.loss.lpips_stages) if recipe.loss.lpips else None
        datasets = [RecordingDataset(path, ReadOptions(topic=job.topic)) for path in recording_paths]
        simulator_device = device if recipe.training.gpu_simulator and can_simulate_on(device) else "cpu"
        bank = TextureBank(recipe.data.tiles, scene_directories, recipe.training.seed, device=simulator_device)
        with closing(bank):  # the textures are generated in the background while the network is compiled
            torch.manual_seed(recipe.training.seed)
            network = load_network(job.initial_weights) if job.initial_weights else _create_network(recipe)
            self._predictor = EventPredictor().requires_grad_(False) if recipe.loss.consistency else None
            teacher = load_network(job.teacher_weights).requires_grad_(False) if job.teacher_weights else None
            objective = Objective(recipe.loss, perceptual, self._predictor)
            for module in (network, teacher, objective):
                if module is not None:
                    module.to(device).to(memory_format=torch.channels_last)
            self.step = TrainingStep(network.train(), objective, recipe, teacher)
            bank.get_tensors()
        self.sampler = StreamSampler(recipe, bank, datasets, device)
        self._validator = Validator(recipe, scene_directories, device, simulator_device)
        if checkpoint:
            for name, component in self._get_components().items():
                component.load_state_dict(checkpoint.state_dicts.get(name, {}))
            logger.info("resuming %s after update %d", job.output_directory, self.progress.updates)
        logger.info("ready on %s after %.0f s", device, time.monotonic() - construction_start)

    def train(self) -> TrainingProgress:
        """Run the remaining epochs, and return the totals."""
        progress, is_main_rank = self.progress, self._rank == 0
        if dist.is_initialized():
            dist.all_reduce(torch.zeros(1))  # a barrier: every rank has checked the directory before rank 0 writes
        with MetricsLogger(self._job.output_directory, progress.updates, is_main_rank) as self._metrics_logger:
            if is_main_rank and not self._is_resumed:
                (self._job.output_directory / RECIPE_NAME).write_text(self._recipe.to_yaml())
                if self._recipe.training.save_interval:  # without a checkpoint, saved weights would block a restart
                    self._save_checkpoint()
            if self._predictor and not progress.updates:
                self._pretrain_predictor(self._predictor)
            self._schedule_start = time.monotonic()
            while not progress.updates or self._measure_completed_fraction() < 1:
                self._train_epoch()
                progress.epoch, progress.seconds = progress.epoch + 1, time.monotonic() - self._time_origin
                if is_main_rank:
                    self._save_checkpoint()
                    self._save_weights()
                    self._metrics_logger.log_validation(progress, *self._validator.validate_network(self.step))
        if is_main_rank:
            self._save_weights()  # a run may have been killed between its last checkpoint and its weights
        return progress

    def _train_epoch(self) -> None:
        progress, config = self.progress, self._recipe.training
        streams = self.sampler.cycle_streams([SeedDomain.TRAINING, progress.epoch, self._rank])
        self._interval_start, self._interval_pixels = time.monotonic(), 0
        fraction = 0.0
        for _ in range(self._recipe.updates_per_epoch):
            fraction = min(self._measure_completed_fraction(), 1)
            if fraction == 1 and progress.updates:
                break
            stream = next(streams)
            self.step.train_sequence(stream, compute_learning_rate(config, fraction))
            progress.updates += 1
            self._interval_pixels += math.prod(stream.shape) * self._recipe.data.frames
            if progress.updates % METRICS_INTERVAL == 1:
                self._report_interval(fraction)
            if self._rank == 0 and config.save_interval and progress.updates % config.save_interval == 0:
                self._save_weights()
        self._report_interval(fraction)

    def _report_interval(self, fraction: float) -> None:
        """Wait for the device, log the updates since the previous call, and sleep to keep the duty cycle."""
        if not self._interval_pixels:
            return
        progress, config, size = self.progress, self._recipe.training, self._recipe.data.size
        metrics, skipped_count = self.step.collect_metrics()
        progress.skipped += skipped_count
        busy_seconds = time.monotonic() - self._interval_start
        frame_rate = self._interval_pixels / size**2 / busy_seconds * config.duty_cycle
        loss = sum(value for name, value in metrics.items() if name != "gradient_norm") if metrics else math.nan
        metrics |= {"loss": loss, "rate": compute_learning_rate(config, fraction), "skipped": progress.skipped}
        self._metrics_logger.log_scalars("training", progress.updates, metrics)
        counts = f"{progress.updates} updates, {progress.skipped} skipped"
        speed = f"{frame_rate:.0f} frames/s of {size}x{size}"
        self._metrics_logger.report_progress(fraction, f"training: {counts}, loss {loss:.3f}, {speed}")
        time.sleep(busy_seconds * (1 / config.duty_cycle - 1))
        self._interval_start, self._interval_pixels = time.monotonic(), 0

    def _measure_completed_fraction(self) -> float:
        if self._job.minutes is None:
            return self.progress.updates / (self._recipe.training.epochs * self._recipe.updates_per_epoch)
        # The schedule spans the time that remains after start-up, so that compiling does not consume the warm-up.
        total_seconds = 60 * self._job.minutes
        available_seconds = self._time_origin + total_seconds - self._schedule_start
        fraction = torch.ones((), dtype=torch.float64)
        if available_seconds > 0:
            remaining_fraction = 1 - (time.monotonic() - self._schedule_start) / available_seconds
            fraction -= remaining_fraction * (1 - self._resumed_seconds / total_seconds)
        if dist.is_initialized():  # every rank must use the same learning rate, and stop at the same update
            dist.broadcast(fraction, 0)
        return fraction.item()

    def _pretrain_predictor(self, predictor: EventPredictor) -> None:
        """Every rank does the same work, and then takes rank 0's result."""
        update_count, minutes = self._recipe.training.unet_updates, self._job.minutes or math.inf
        deadline = time.monotonic() + MAX_PRETRAINING_FRACTION * 60 * minutes
        streams = self.sampler.cycle_streams([SeedDomain.PRETRAINING], simulated_only=True)
        for update_index, loss in enumerate(pretrain_predictor(predictor.requires_grad_(), streams, update_count)):
            self._metrics_logger.report_progress(update_index / update_count, f"pretraining Lc's UNet: loss {loss:.3f}")
            self._metrics_logger.log_scalars("unet", update_index, {"loss": loss})
            if time.monotonic() > deadline:
                break
        predictor.requires_grad_(False)
        if dist.is_initialized():
            for parameter in predictor.parameters():
                dist.broadcast(parameter, 0)

    def _get_components(self) -> dict:
        """Return the objects that have a state dict. The keys are a stored format."""
        components = {"network": self.step.network, "optimiser": self.step.optimizer}
        return components | {"predictor": self._predictor} if self._predictor else components

    def _save_checkpoint(self) -> None:
        state_dicts = {name: component.state_dict() for name, component in self._get_components().items()}
        save_checkpoint(self._job.output_directory, Checkpoint(self.progress, state_dicts))

    def _save_weights(self) -> None:
        save_network(self.step.network, self._job.output_directory / WEIGHTS_NAME)


def _create_network(recipe: Recipe) -> Network:
    network = Network(recipe.network)
    if recipe.training.initialisation == "kaiming":
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return network
