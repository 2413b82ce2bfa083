"""LPIPS on VGG-16 (Zhang et al., CVPR 2018), with the weights of the `lpips` package and a selectable depth.

A weights file holds `features.N.weight` and `features.N.bias` of VGG-16, and `linear.S` for each stage S. Without
`linear.S`, as in timm's file and those of version 0.1.0, the `lpips` package must be installed.
"""

from importlib.resources import files
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from evhdr_training.errors import TrainingError

HUB_MODEL = "timm/vgg16.tv_in1k"  # torchvision's ImageNet weights, which LPIPS was fitted to
FILE_FORMAT = "evhdr lpips"
STAGE_LAYER_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # in torchvision's `features`
STAGE_CHANNELS = (64, 128, 256, 512, 512)
STAGE_COUNT = len(STAGE_CHANNELS)
INPUT_SHIFT, INPUT_SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)


def load_lpips_weights(path: Path | None, stage_count: int) -> dict[str, Tensor]:
    """Return the tensors of the first `stage_count` stages, from the file at `path` or else from huggingface.co.

    Raises `TrainingError` if they are unavailable.
    """
    layer_indices = [index for indices in STAGE_LAYER_INDICES[:stage_count] for index in indices]
    names = [f"features.{index}.{field}" for index in layer_indices for field in ("weight", "bias")]
    linear_names = [f"linear.{stage}" for stage in range(stage_count)]
    try:
        if path is None:
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(HUB_MODEL, "model.safetensors"))
        with safe_open(path, "pt") as file:
            weights = {name: file.get_tensor(name) for name in names}
            if linear_names[0] in set(file.keys()):
                return weights | {name: file.get_tensor(name) for name in linear_names}
        # PyTorch 2.16 reads a file this old only as a full pickle. It is part of `lpips`, and as trusted as its code.
        with (files("lpips") / "weights/v0.1/vgg.pth").open("rb") as package_file:
            linear = torch.load(package_file, "cpu", weights_only=False)
        return weights | {name: linear[f"lin{stage}.model.1.weight"] for stage, name in enumerate(linear_names)}
    except (OSError, SafetensorError, RuntimeError, ImportError) as error:
        cause = " ".join(str(error).split())[:150]
        raise TrainingError(
            f"cannot load {stage_count} stages of LPIPS weights from {path or HUB_MODEL} ({cause}); "
            "pass --lpips FILE, written by `evhdr-train lpips`"
        ) from error


def save_lpips_weights(path: Path, stage_count: int = STAGE_COUNT) -> None:
    """Write all that `PerceptualDistance` needs, in float16. Raises `TrainingError` if the download fails."""
    weights = {name: tensor.half().contiguous() for name, tensor in load_lpips_weights(None, stage_count).items()}
    save_file(weights, path, {"format": FILE_FORMAT})


class PerceptualDistance(nn.Module):
    """LPIPS over the first `stage_count` stages; 5 is the published metric. See `load_lpips_weights` for `path`."""

    input_shift: Tensor
    input_scale: Tensor

    def __init__(self, path: Path | None = None, stage_count: int = STAGE_COUNT) -> None:
        super().__init__()
        weights = load_lpips_weights(path, stage_count)
        self.features, self.linear = nn.ModuleDict(), nn.ParameterList()
        input_channels = 3
        with torch.device("meta"):
            for layer_indices, channels in zip(STAGE_LAYER_INDICES[:stage_count], STAGE_CHANNELS, strict=False):
                for index in layer_indices:
                    self.features[str(index)] = nn.Conv2d(input_channels, channels, 3, padding=1)
                    input_channels = channels
                self.linear.append(torch.empty(1, channels, 1, 1))
        try:
            self.load_state_dict({name: tensor.float() for name, tensor in weights.items()}, assign=True)
        except RuntimeError as error:
            raise TrainingError(f"{path}: the tensor shapes are not VGG-16's; run `evhdr-train lpips`") from error
        self.register_buffer("input_shift", torch.tensor(INPUT_SHIFT).view(3, 1, 1))
        self.register_buffer("input_scale", torch.tensor(INPUT_SCALE).view(3, 1, 1))
        self.requires_grad_(False)

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the distance of each pair of grayscale images, which are `(count, height, width)` from -1 to 1."""
        stages = zip(self._extract_features(prediction), self._extract_features(target), self.linear, strict=True)
        distances = [((first - second).square() * weights).sum(1).mean((1, 2)) for first, second, weights in stages]
        return torch.stack(distances).sum(0)

    def _extract_features(self, images: Tensor) -> list[Tensor]:
        """Return each stage's activations, normalized to unit length over the channels."""
        activations = (images[:, None] - self.input_shift) / self.input_scale
        activations = activations.contiguous(memory_format=torch.channels_last)
        normalized = []
        for stage in range(len(self.linear)):
            if stage:
                activations = F.max_pool2d(activations, 2)
            for index in STAGE_LAYER_INDICES[stage]:
                activations = F.relu(self.features[str(index)](activations))
            features = activations.float()
            normalized.append(features * torch.rsqrt(features.square().sum(1, keepdim=True) + 1e-6))
        return normalized
