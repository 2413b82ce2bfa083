"""The optimizer and its learning-rate schedules. A step never synchronizes with the device, so it can be captured."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from evhdr_training.errors import TrainingError
from evhdr_training.recipe import TrainingConfig

ADAM_LAYER_NAMES = ("head", "to2", "predict")  # input and output layers, which Muon does not suit
ADAM_RATE_FACTOR = 0.4  # relative to Muon's learning rate
MUON_MOMENTUM, MUON_WEIGHT_DECAY = 0.93, 0.03
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # Jordan et al., "Muon", 2024
WARM_UP_FRACTION, DECAY_FRACTION = 0.02, 0.7


def compute_learning_rate(config: TrainingConfig, progress: float) -> float:
    """Return the learning rate at `progress`, which runs from 0 to 1."""
    if config.schedule == "steps":
        return config.rate * 0.1 ** (progress * config.epochs // config.decay_epochs)
    return config.rate * min(0.05 + progress / WARM_UP_FRACTION, 1, 0.01 + (1 - progress) / DECAY_FRACTION)


class Muon:
    """Orthogonalized Nesterov momentum for convolutions, which `torch.optim.Muon` rejects.

    Parameters of equal shape form one batch. `momenta` is keyed by the index of each batch's first parameter.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        batches = defaultdict(list)
        for parameter in parameters:
            batches[parameter.shape].append(parameter)
        self._batches = list(batches.values())
        self.momenta: dict[int, Tensor] = {}
        first_index = 0
        for batch in self._batches:
            self.momenta[first_index] = batch[0].new_zeros(len(batch), *batch[0].flatten(1).shape)
            first_index += len(batch)

    def step(self, learning_rate: Tensor, is_enabled: Tensor) -> None:
        """Update the parameters from their finite gradients if `is_enabled` is 1.0, and change nothing if it is 0.0."""
        learning_rate, momentum_gain = learning_rate * is_enabled, (1 - MUON_MOMENTUM) * is_enabled
        decay_factor = 1 - MUON_WEIGHT_DECAY * learning_rate
        for batch, momentum in zip(self._batches, self.momenta.values(), strict=True):
            gradient = torch.stack([parameter.grad.flatten(1) for parameter in batch])  # type: ignore[union-attr]
            momentum.add_((gradient - momentum) * momentum_gain)
            direction = _orthogonalize_matrices(gradient.lerp(momentum, MUON_MOMENTUM)).float()
            adam_equivalent_scale = 0.2 * max(gradient.shape[1:]) ** 0.5
            for parameter, update in zip(batch, direction * (adam_equivalent_scale * learning_rate), strict=True):
                parameter.mul_(decay_factor).sub_(update.reshape(parameter.shape))


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrices.shape[1] > matrices.shape[2]
    result = (matrices.mT if is_tall else matrices).to(torch.bfloat16 if matrices.is_cuda else torch.float32)
    result = result / (result.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result.mT if is_tall else result


class Optimizer:
    """Gradient clipping, then Adam, or Muon with Adam for the biases and the outer layers.

    Every `parameter.grad` of `network` becomes a view of the flat tensor `gradients`. Zero that tensor between steps,
    and do not move the network or call `zero_grad` afterwards.
    """

    def __init__(self, network: nn.Module, config: TrainingConfig) -> None:
        self._max_norm, uses_muon = config.clip, config.optimiser == "muon"
        parameters = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        sizes = [parameter.numel() for parameter in parameters.values()]
        self.gradients = next(network.parameters()).new_zeros(sum(sizes))
        muon_parameters: list[Tensor] = []
        adam_parameters: list[Tensor] = []
        for (name, parameter), gradient in zip(parameters.items(), self.gradients.split(sizes), strict=True):
            parameter.grad = gradient.as_strided(parameter.shape, parameter.stride())
            suits_muon = parameter.ndim == 4 and name.split(".")[-2] not in ADAM_LAYER_NAMES
            (muon_parameters if uses_muon and suits_muon else adam_parameters).append(parameter)

        self.learning_rate = self.gradients.new_zeros(())
        self._adam_rate, self._adam_rate_factor = self.gradients.new_zeros(()), ADAM_RATE_FACTOR if uses_muon else 1.0
        self._muon = Muon(muon_parameters)
        betas = config.momentum, 0.99 if uses_muon else 0.999
        is_captured = self.gradients.is_cuda and config.graphs
        self._adam = torch.optim.Adam(adam_parameters, self._adam_rate, betas, fused=True, capturable=is_captured)
        # A fused optimizer skips its step while this tensor is 1; `torch.amp.GradScaler` uses the same attribute.
        self._skips_step = self._adam.found_inf = self.gradients.new_ones(())  # type: ignore[attr-defined]
        self._adam.step()  # allocates the state

    @torch.no_grad()
    def step(self) -> Tensor:
        """Apply `gradients` at `learning_rate`, and return their norm. If it is not finite, no state changes."""
        norm = self.gradients.norm()
        is_finite = norm.isfinite().float()
        clip_factor = (self._max_norm / (norm + 1e-6)).clamp(max=1) if self._max_norm else 1
        self.gradients.mul_(clip_factor * is_finite).nan_to_num_(0, 0, 0)
        self._skips_step.copy_(1 - is_finite)
        self._adam_rate.copy_(self._adam_rate_factor * self.learning_rate)
        self._adam.step()
        self._muon.step(self.learning_rate, is_finite)
        return norm

    def state_dict(self) -> dict[str, Tensor]:
        """Return the live state tensors. The keys, `optimizer index/parameter index/name`, are a stored format."""
        adam_states = self._adam.state_dict()["state"]
        tensors = {f"0/{index}/{name}": value for index, state in adam_states.items() for name, value in state.items()}
        return tensors | {f"1/{index}/momentum": momentum for index, momentum in self._muon.momenta.items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Copy `tensors` into the state in place. Raises `TrainingError` for an unknown key or a wrong shape."""
        state = self.state_dict()
        for key, value in tensors.items():
            if key not in state or state[key].shape != value.shape:
                raise TrainingError(f"optimizer state {key} with shape {tuple(value.shape)} does not fit the network")
            state[key].copy_(value)
