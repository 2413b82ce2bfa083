"""The paper's temporal consistency loss Lc, and its network C: a UNet that predicts the events between two frames."""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evhdr_ros.events import BINS
from evhdr_ros.network.elementwise import IMAGE_SCALE, MAX_COUNT
from evhdr_ros.network.layers import Conv
from evhdr_training.data.streams import SequenceStream

CHANNEL_COUNTS = (16, 32, 64)
LEARNING_RATE = 2e-3
FRAME_PAIRS_PER_UPDATE = 3  # from each sequence


class EventPredictor(nn.Module):
    """The UNet C. Attribute names are checkpoint keys."""

    def __init__(self) -> None:
        super().__init__()
        self.enter = Conv(3, CHANNEL_COUNTS[0])
        self.down = nn.ModuleList(Conv(channels // 2, channels, 4, 2) for channels in CHANNEL_COUNTS[1:])
        self.bottom = Conv(CHANNEL_COUNTS[-1], CHANNEL_COUNTS[-1])
        self.up = nn.ModuleList(Conv(channels + channels // 2, channels // 2) for channels in CHANNEL_COUNTS[:0:-1])
        self.leave = Conv(CHANNEL_COUNTS[0] + 1, BINS, gain=0.1)

    def forward(self, previous_image: Tensor, next_image: Tensor) -> Tensor:
        """Return the voxel grids between two batches of log images, `(count, height, width)` in contrast thresholds."""
        image_mean, difference = previous_image.mean((1, 2), keepdim=True), (next_image - previous_image)[:, None]
        image_pair = torch.stack([previous_image - image_mean, next_image - image_mean], 1) / IMAGE_SCALE
        skip_features = [F.relu(self.enter(torch.cat([image_pair, difference], 1)))]
        for layer in self.down:
            skip_features.append(F.relu(layer(skip_features[-1])))
        features = F.relu(self.bottom(skip_features.pop()))
        for layer in self.up:
            features = F.relu(layer(torch.cat([F.interpolate(features, scale_factor=2.0), skip_features.pop()], 1)))
        return self.leave(torch.cat([features, difference], 1))


def compute_consistency_loss(predictor: nn.Module, images: Tensor, voxels: Tensor) -> Tensor:
    """Return the mean of (E(t) - C(H(t-1), H(t)))^2. `images` and `voxels` start with the axes (windows, sequences)."""
    predicted_voxels = predictor(images[:-1].flatten(0, 1), images[1:].flatten(0, 1))
    return F.mse_loss(predicted_voxels.float(), voxels[1:].flatten(0, 1).clamp(-MAX_COUNT, MAX_COUNT))


def pretrain_predictor(
    predictor: EventPredictor, streams: Iterable[SequenceStream], update_count: int
) -> Iterator[float]:
    """Fit `predictor` to pairs of target frames, and yield the loss of each update."""
    optimizer = torch.optim.Adam(predictor.parameters(), LEARNING_RATE)
    for update_index, stream in zip(range(update_count), streams, strict=False):
        clip = stream.source.read_windows(FRAME_PAIRS_PER_UPDATE + 1)
        stream.remaining_sequences -= 1
        loss = compute_consistency_loss(predictor, clip.targets / stream.source.thresholds[:, None, None], clip.voxels)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - update_index / update_count))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(predictor.parameters(), 1.0)
        optimizer.step()
        yield loss.item()
