"""The hyperparameters of a run, and their YAML format. Field names are recipe keys."""

import difflib
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import yaml

from evhdr_ros.config.schema import Schema, setting
from evhdr_ros.errors import EvhdrError
from evhdr_ros.network import STRIDE, Architecture
from evhdr_training.errors import TrainingError
from evhdr_training.simulator.config import FRACTION_LIMITS, SimulatorConfig

RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
WEIGHT_LIMITS = (0, 1000)
MAX_COUNT = 10**9
MAX_BASE_DEPTH = 8

Sections = dict[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class LossConfig(Schema):
    """The `loss` section."""

    l1: float = setting(1.0, "Weight of the L1 error in log radiance.", WEIGHT_LIMITS)
    lpips: float = setting(2.0, "Weight of LPIPS between tone-mapped images.", WEIGHT_LIMITS)
    consistency: float = setting(0.0, "Weight of Lc; 0 also skips pretraining its UNet.", WEIGHT_LIMITS)
    gradients: float = setting(0.4, "Weight of the error's spatial gradients.", WEIGHT_LIMITS)
    flicker: float = setting(0.7, "Weight of the error's change between frames.", WEIGHT_LIMITS)
    level: float = setting(0.01, "Weight of the unobservable image mean, which keeps it near 0.", WEIGHT_LIMITS)
    distillation: float = setting(1.0, "Weight of the difference from the output of `--teacher`.", WEIGHT_LIMITS)
    normalise: bool = setting(True, "Divide errors by each sequence's contrast.")
    local_contrast: bool = setting(True, "Scale gradients, flicker and LPIPS by local instead of global contrast.")
    gradient_scales: int = setting(5, "Number of scales of `gradients`.", (1, 6))
    lpips_frames: int = setting(2, "Frames per sequence that LPIPS compares; 0 for all.", (0, MAX_COUNT))
    lpips_stages: int = setting(5, "VGG-16 stages that LPIPS compares.", (1, 5))


@dataclass(frozen=True, kw_only=True)
class DataConfig(Schema):
    """The `data` section."""

    batch: int = setting(16, "Sequences per update, on each process.", (1, 4096))
    frames: int = setting(16, "Windows per sequence, which is the backpropagation length.", (2, 1024))
    size: int = setting(192, "Side of the crops, a multiple of 32.", (STRIDE, 2048))
    large_size: int = setting(384, "Side of the large crops, which have smaller batches.", (STRIDE, 2048))
    large_width: int = setting(0, "Width of the large crops; 0 for `large_size`.", (0, 2048))
    large_batch: int = setting(0, "Sequences per update of large crops; 0 to match the pixels of `batch`.", (0, 4096))
    large_share: float = setting(0.25, "Fraction of streams with large crops.", FRACTION_LIMITS)
    streams: int = setting(8, "Batches in progress, used round-robin, each with its recurrent state.", (1, 256))
    longest: int = setting(200, "Maximum updates per stream; most streams are far shorter.", (1, MAX_COUNT))
    coast: int = setting(0, "Sequences run without gradients between updates, to reach long stops.", (0, 1000))
    causal: float = setting(0.15, "Fraction of sequences trained without look-ahead.", FRACTION_LIMITS)
    scene_cuts: float = setting(0.15, "Fraction of fast sequences that inherit another's state.", FRACTION_LIMITS)
    real: float = setting(0.5, "Fraction of streams taken from recordings, if there are any.", FRACTION_LIMITS)
    tiles: int = setting(2000, "Textures generated at the start; each takes 1.2 MiB.", (1, 100_000))

    def get_batch_shape(self, stream_index: int) -> tuple[int, int, int]:
        """Return the (sequence count, height, width) of a stream. Large crops are spread evenly over the streams."""
        large_counts = [math.ceil(round(count * self.large_share, 6)) for count in (stream_index, stream_index + 1)]
        if large_counts[0] == large_counts[1]:
            return self.batch, self.size, self.size
        height, width = self.large_size, self.large_width or self.large_size
        return self.large_batch or max(1, self.batch * self.size**2 // (height * width)), height, width


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(Schema):
    """The `training` section."""

    optimiser: str = setting("muon", "Muon for the inner layers, or Adam for all.", choices=("muon", "adam"))
    rate: float = setting(1.2e-3, "Peak learning rate.", (0, 1))
    momentum: float = setting(0.9, "Adam's first-moment decay.", (0, 0.999))
    schedule: str = setting(
        "linear", "Warm-up, plateau and linear decay, or division by 10 in steps.", choices=("linear", "steps")
    )
    decay_epochs: int = setting(50, "Epochs between the divisions of `steps`.", (1, MAX_COUNT))
    epochs: int = setting(20, "Length of a run without `--minutes`.", (1, MAX_COUNT))
    sequences_per_epoch: int = setting(
        32_000, "Sequences on each process between validations and checkpoints.", (1, MAX_COUNT)
    )
    save_interval: int = setting(0, "Updates between additional saves of the weights; 0 for none.", (0, MAX_COUNT))
    clip: float = setting(2.0, "Maximum gradient norm; 0 for no limit.", WEIGHT_LIMITS)
    initialisation: str = setting(
        "scaled", "Kaiming with small residual branches, or plain Kaiming.", choices=("scaled", "kaiming")
    )
    unet_updates: int = setting(2000, "Updates that pretrain Lc's UNet.", (1, MAX_COUNT))
    validation: int = setting(16, "Held-out sequences; 0 for no validation.", (0, 4096))
    graphs: bool = setting(True, "On a GPU, replay each update from CUDA graphs.")
    compile: bool = setting(True, "On a GPU, use `torch.compile`.")
    gpu_simulator: bool = setting(True, "On a GPU, run the simulator there; otherwise on the CPU.")
    duty_cycle: float = setting(1.0, "Fraction of the time spent training, to share a GPU.", (0.05, 1))
    seed: int = setting(0, "Seed of all random numbers.", (0, MAX_COUNT))


@dataclass(frozen=True)
class Recipe:
    """All hyperparameters of a run. Raises `ValueError` if values of different keys conflict."""

    network: Architecture
    loss: LossConfig
    data: DataConfig
    simulator: SimulatorConfig
    training: TrainingConfig

    def __post_init__(self) -> None:
        sizes = self.data.size, self.data.large_size, self.data.large_width
        if any(size % STRIDE for size in sizes):
            raise ValueError(f"data.size, large_size and large_width must be multiples of {STRIDE}, got {sizes}")
        if self.simulator.slowest > self.simulator.fastest:
            raise ValueError(f"simulator.slowest={self.simulator.slowest} exceeds fastest={self.simulator.fastest}")

    @property
    def updates_per_epoch(self) -> int:
        return math.ceil(self.training.sequences_per_epoch / self.data.batch)

    def to_yaml(self) -> str:
        """Return every key, in the format that `load_recipe` reads."""
        return yaml.safe_dump(asdict(self), sort_keys=False)


def load_recipe(name: str, overrides: Iterable[str] = ()) -> Recipe:
    """Load a shipped recipe or a YAML file, which may name another as its `base`.

    Each override is `section.key=value`. Raises `TrainingError` for an unreadable file, or an invalid key or value.
    """
    try:
        sections = _read_sections(name, depth=0)
        for override in overrides:
            if not (match := re.fullmatch(r"(\w+)\.(\w+)=(.*)", override)):
                raise ValueError(f"--set must be section.key=value, such as data.batch=8; got {override!r}")
            sections.setdefault(match[1], {})[match[2]] = yaml.safe_load(match[3])
        section_types: dict[str, Any] = {field.name: field.type for field in fields(Recipe)}
        _check_names(sections, section_types)
        configs = {}
        for section, section_type in section_types.items():
            values = sections.get(section, {})
            _check_names(values, [field.name for field in fields(section_type)], prefix=f"{section}.")
            configs[section] = section_type(**_parse_exponents(values))
        return Recipe(**configs)
    except (OSError, ValueError, yaml.YAMLError, EvhdrError) as error:
        raise TrainingError(f"recipe {name}: {' '.join(str(error).split())}") from error


def find_changed_keys(recipe: Recipe, stored_path: Path) -> list[str]:
    """Return each `section.key` of the file at `stored_path` whose value differs in `recipe`.

    Keys that the file lacks, because an earlier version wrote it, are not compared.
    """
    stored_values, values = asdict(load_recipe(str(stored_path))), asdict(recipe)
    return [
        f"{section}.{key}"
        for section, keys in _read_sections(str(stored_path), depth=0).items()
        for key in keys
        if stored_values[section][key] != values[section][key]
    ]


def _read_sections(name: str, depth: int) -> Sections:
    shipped_paths = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.yaml"))}
    path = shipped_paths.get(name, Path(name))
    if not path.is_file():
        raise ValueError(f"{name} is neither a YAML file nor one of {', '.join(shipped_paths)}")
    if depth > MAX_BASE_DEPTH:
        raise ValueError(f"`base` is cyclic, or nested more than {MAX_BASE_DEPTH} deep")
    content = yaml.safe_load(path.read_bytes()) or {}
    base_name = content.pop("base", None) if isinstance(content, dict) else None
    if not isinstance(content, dict) or not all(isinstance(values or {}, dict) for values in content.values()):
        raise ValueError(f"the file must consist of the sections {', '.join(field.name for field in fields(Recipe))}")
    sections: Sections = {}
    if base_name:
        base_name = str(base_name)
        sections = _read_sections(base_name if base_name in shipped_paths else str(path.parent / base_name), depth + 1)
    return sections | {section: sections.get(section, {}) | (values or {}) for section, values in content.items()}


def _check_names(names: Iterable[str], valid_names: Collection[str], prefix: str = "") -> None:
    for name in names:
        if name not in valid_names:
            suggestions = difflib.get_close_matches(str(name), valid_names, 1) or valid_names
            raise ValueError(f"{prefix}{name} is unknown; did you mean {' or '.join(suggestions)}?")


def _parse_exponents(values: dict[str, Any]) -> dict[str, Any]:
    """Convert values such as 1e-4, which YAML 1.1 parses as strings."""
    return {
        key: float(value) if re.fullmatch(r"[\d.]+[eE][-+]?\d+", str(value)) else value for key, value in values.items()
    }
