"""The training objective. Images are natural-log radiance, `(frames, sequences, height, width)`.

Nothing here branches on tensor values, so one compiled graph serves simulated and recorded data.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evhdr_ros.network import STRIDE
from evhdr_training.data.clip import Clip
from evhdr_training.errors import TrainingError
from evhdr_training.losses.consistency import compute_consistency_loss
from evhdr_training.recipe import LossConfig

MIN_CONTRAST = 0.3  # limits the amplification of errors in a blank scene
TONE_SLOPE = 0.55
GAIN_LIMITS = (0.25, 4.0)
MEAN_DRIFT_WEIGHT = 0.3  # within the flicker term
FRAME_AXES, SEQUENCE_AXES, ALL_AXES = (2, 3), (0, 2, 3), (0, 1, 2, 3)
TERM_NAMES = ("l1", "lpips", "consistency", "gradients", "flicker", "level", "distillation")


def compute_masked_mean(values: Tensor, valid_mask: Tensor, axes: tuple[int, ...] = ALL_AXES) -> Tensor:
    """Return the mean where `valid_mask` is 1, keeping `axes`; 0 where nothing is valid."""
    return (values * valid_mask).sum(axes, keepdim=True) / valid_mask.sum(axes, keepdim=True).clamp(min=1)


def subtract_frame_mean(images: Tensor, valid_mask: Tensor) -> Tensor:
    """Remove each frame's absolute brightness, which events do not determine."""
    return images - compute_masked_mean(images, valid_mask, FRAME_AXES)


def _compute_mean_difference(values: Tensor, valid_mask: Tensor, axis: int) -> Tensor:
    """Return the mean absolute difference between valid neighbors along `axis`."""
    length = valid_mask.shape[axis] - 1
    if not length:
        return values.new_zeros(())
    pair_mask = valid_mask.narrow(axis, 0, length) * valid_mask.narrow(axis, 1, length)
    return compute_masked_mean(values.diff(dim=axis).abs(), pair_mask).squeeze()


def _compute_gradient_loss(error: Tensor, valid_mask: Tensor, scale_count: int) -> Tensor:
    total = error.new_zeros(())
    for scale_index in range(scale_count):
        if scale_index:
            error, valid_mask = F.avg_pool2d(error, 2), F.avg_pool2d(valid_mask, 2).floor()
        total = total + _compute_mean_difference(error, valid_mask, 2) + _compute_mean_difference(error, valid_mask, 3)
    return total


def _compute_local_mean(images: Tensor, valid_mask: Tensor) -> Tensor:
    block_means = F.avg_pool2d(images * valid_mask, STRIDE) / F.avg_pool2d(valid_mask, STRIDE).clamp(min=1e-6)
    return F.interpolate(block_means, scale_factor=float(STRIDE), mode="bilinear")


class Objective(nn.Module):
    """The weighted loss terms. `perceptual` is required by `config.lpips`, and `predictor` by `config.consistency`."""

    def __init__(self, config: LossConfig, perceptual: nn.Module | None, predictor: nn.Module | None) -> None:
        super().__init__()
        self.config, self.perceptual, self.predictor = config, perceptual, predictor

    def list_term_names(self, has_teacher: bool) -> list[str]:
        """Return the keys of `forward`'s result, in order. Raises `TrainingError` if there are none."""
        names = [name for name in TERM_NAMES if getattr(self.config, name) and (has_teacher or name != "distillation")]
        if not names:
            raise TrainingError(f"at least one of the loss weights {', '.join(TERM_NAMES)} must be positive")
        return names

    def forward(
        self, output: Tensor, clip: Clip, thresholds: Tensor, is_recorded: Tensor, teacher_output: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return each term with a nonzero weight, multiplied by that weight.

        Args:
            output: The network's images, in contrast thresholds.
            clip: The windows that `output` belongs to.
            thresholds: The contrast threshold of each sequence.
            is_recorded: A boolean scalar: the targets come from a frame camera with unknown response and exposure.
            teacher_output: Like `output`, for distillation.
        """
        config, valid_mask, thresholds = self.config, clip.valid_mask, thresholds[:, None, None]
        radiance = output * thresholds
        prediction, target = subtract_frame_mean(radiance, valid_mask), subtract_frame_mean(clip.targets, valid_mask)
        covariance = compute_masked_mean(prediction * target, valid_mask, SEQUENCE_AXES)
        variance = compute_masked_mean(prediction.square(), valid_mask, SEQUENCE_AXES)
        prediction = prediction * torch.where(is_recorded, (covariance / (variance + 1e-6)).clamp(*GAIN_LIMITS), 1)

        contrast = (compute_masked_mean(target.square(), valid_mask, SEQUENCE_AXES) + MIN_CONTRAST**2).sqrt()
        # In a scene of many stops, the global contrast would make texture negligible beside the steps in illumination.
        local_contrast = torch.minimum(contrast, contrast.sqrt()) if config.local_contrast else contrast
        global_scale, local_scale = (contrast, local_contrast) if config.normalise else (1.0, 1.0)
        error, frame_mean = prediction - target, radiance.mean(FRAME_AXES, keepdim=True)

        terms = {}
        if config.l1:
            terms["l1"] = compute_masked_mean((error / global_scale).abs(), valid_mask).squeeze()
        if config.lpips:
            terms["lpips"] = self._compute_lpips(prediction, target, valid_mask, contrast, local_contrast)
        if config.consistency:
            assert self.predictor is not None
            terms["consistency"] = compute_consistency_loss(self.predictor, output, clip.voxels)
        if config.gradients:
            terms["gradients"] = _compute_gradient_loss(error / local_scale, valid_mask, config.gradient_scales)
        if config.flicker:
            mean_error = (frame_mean - clip.targets.mean(FRAME_AXES, keepdim=True)) / global_scale
            mean_drift = torch.where(is_recorded, 0, mean_error.diff(dim=0).abs().mean())
            flicker = _compute_mean_difference(error / local_scale, valid_mask, 0)
            terms["flicker"] = flicker + MEAN_DRIFT_WEIGHT * mean_drift
        if config.level:
            terms["level"] = (frame_mean / global_scale).abs().mean()
        if config.distillation and teacher_output is not None:
            all_pixels = torch.ones_like(valid_mask)
            difference = subtract_frame_mean(radiance - teacher_output * thresholds, all_pixels)
            gradient_loss = _compute_gradient_loss(difference / local_scale, all_pixels, config.gradient_scales)
            terms["distillation"] = (difference / global_scale).abs().mean() + config.gradients * gradient_loss
        return {name: getattr(config, name) * term for name, term in terms.items()}

    def _compute_lpips(
        self, prediction: Tensor, target: Tensor, valid_mask: Tensor, contrast: Tensor, local_contrast: Tensor
    ) -> Tensor:
        """Compare the last frame that has a target in each of `lpips_frames` equal parts of the sequence."""
        assert self.perceptual is not None
        frame_count = len(valid_mask)
        part_count = min(self.config.lpips_frames or frame_count, frame_count)
        if part_count < frame_count:
            frame_numbers = torch.arange(1, frame_count + 1, device=valid_mask.device).view(-1, 1, 1, 1)
            ranks = valid_mask.amax(FRAME_AXES, keepdim=True) * frame_numbers
            is_selected = torch.cat([(part == part.amax(0)) & (part > 0) for part in ranks.tensor_split(part_count)])
            # A masked sum selects the frames, because the gradient of an index is a slow scatter.
            prediction, target, valid_mask = [
                torch.stack([part.sum(0) for part in (images * is_selected).tensor_split(part_count)])
                for images in (prediction, target, valid_mask)
            ]
        tone_mapped = []
        for images in (prediction, target):
            if self.config.local_contrast:
                images = images - (1 - 1 / contrast).clamp(min=0) * _compute_local_mean(images, valid_mask)
            tone_mapped.append((torch.tanh(TONE_SLOPE * images / local_contrast) * valid_mask).flatten(0, 1))
        has_target = valid_mask.amax(FRAME_AXES).flatten()
        return (self.perceptual(*tone_mapped) * has_target).sum() / has_target.sum().clamp(min=1)
