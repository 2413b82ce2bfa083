"""Scores the network during a run, on simulated scenes that training never sees."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from evhdr_training.data.streams import SeedDomain, StreamSampler
from evhdr_training.losses.objective import TONE_SLOPE, subtract_frame_mean
from evhdr_training.recipe import Recipe
from evhdr_training.simulator.sensor_simulator import BatchShape
from evhdr_training.simulator.texture_bank import TextureBank
from evhdr_training.training_step import TrainingStep

WINDOW_COUNT = 48
MAX_TEXTURE_COUNT = 64
MAX_DISPLAYED_SEQUENCES = 8


class Validator:
    """Runs the same `training.validation` held-out sequences at every call."""

    def __init__(
        self,
        recipe: Recipe,
        scene_directories: Sequence[Path],
        device: torch.device,
        simulator_device: torch.device | str,
    ) -> None:
        self._shape = BatchShape(recipe.training.validation, recipe.data.size, recipe.data.size)
        self._clip_count = math.ceil(WINDOW_COUNT / recipe.data.frames)
        self._sampler = None
        if self._shape.sequence_count:
            texture_count = min(2 * self._shape.sequence_count, MAX_TEXTURE_COUNT)
            bank = TextureBank(texture_count, scene_directories, held_out=True, device=simulator_device)
            bank.get_tensors()  # reports an unreadable file before training
            self._sampler = StreamSampler(recipe, bank, (), device)

    def validate_network(self, step: TrainingStep) -> tuple[dict[str, float], Tensor | None]:
        """Return the scores after `WINDOW_COUNT` windows, and an image of the outputs above their targets.

        The scores are the mean absolute error in stops, and the slope of output against target log radiance.
        """
        if self._sampler is None:
            return {}, None
        stream = self._sampler.create_stream([SeedDomain.VALIDATION], self._shape)
        for _ in range(self._clip_count):
            output, clip = step.infer_sequence(stream)
        prediction = subtract_frame_mean(output * stream.source.thresholds[:, None, None], clip.valid_mask)
        target = subtract_frame_mean(clip.targets, clip.valid_mask)
        scores = {
            "error_stops": (prediction - target).abs().mean().item() / math.log(2),
            "slope": ((prediction * target).sum() / target.square().sum().clamp(min=1e-6)).item(),
        }
        rows = [torch.cat(list(images[-1, :MAX_DISPLAYED_SEQUENCES]), 1) for images in (prediction, target)]
        return scores, (torch.tanh(TONE_SLOPE * torch.cat(rows)) + 1) / 2
