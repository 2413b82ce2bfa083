"""A run's resumable state, as sharded safetensors files. Replacing the manifest commits a checkpoint atomically."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from evhdr_training.errors import TrainingError

FORMAT_VERSION = 1
MANIFEST_NAME = "checkpoint.json"
MAX_SHARD_BYTES = 12 << 20

StateDicts = dict[str, dict[str, Tensor]]


@dataclass
class TrainingProgress:
    """Totals of a run. Field names are keys of the manifest."""

    epoch: int = 0  # completed epochs
    updates: int = 0
    skipped: int = 0  # updates with non-finite gradients
    seconds: float = 0.0


class Checkpoint(NamedTuple):
    """The progress of a run, and the state dict of each of its components."""

    progress: TrainingProgress
    state_dicts: StateDicts


def save_checkpoint(run_directory: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint`, then delete the files of the previous one."""
    manifest_path = run_directory / MANIFEST_NAME
    previous_names = json.loads(manifest_path.read_bytes())["files"] if manifest_path.exists() else []
    shard_directory = run_directory / f"checkpoint-{checkpoint.progress.updates}"
    shard_directory.mkdir(exist_ok=True)
    names = []
    for shard_index, shard in enumerate(_split_into_shards(checkpoint.state_dicts)):
        names.append(f"{shard_directory.name}/{shard_index}.safetensors")
        _write_durably(run_directory / names[-1], save(shard))
    manifest = {"version": FORMAT_VERSION, "files": names, **asdict(checkpoint.progress)}
    _write_durably(manifest_path.with_suffix(".part"), json.dumps(manifest).encode())
    manifest_path.with_suffix(".part").replace(manifest_path)
    for path in list(run_directory.glob("checkpoint-*/*.safetensors")):
        if path.parent != shard_directory and f"{path.parent.name}/{path.name}" in previous_names:
            path.unlink()
            with suppress(OSError):  # the directory is not empty yet
                path.parent.rmdir()


def load_checkpoint(run_directory: Path) -> Checkpoint | None:
    """Return the run's checkpoint, or None if it has none. Raises `TrainingError` if the checkpoint is unreadable."""
    manifest_path = run_directory / MANIFEST_NAME
    if not manifest_path.exists():
        return None
    try:
        manifest = json.loads(manifest_path.read_bytes())
        if (version := manifest.pop("version")) != FORMAT_VERSION:
            raise ValueError(f"format version {version} needs a newer evhdr_training")
        state_dicts: StateDicts = {}
        for name in manifest.pop("files"):
            for key, tensor in load_file(run_directory / name).items():
                component, _, tensor_name = key.partition(":")
                state_dicts.setdefault(component, {})[tensor_name] = tensor
        return Checkpoint(TrainingProgress(**manifest), state_dicts)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise TrainingError(f"{manifest_path}: cannot resume ({error}); choose another output directory") from error


def _split_into_shards(state_dicts: StateDicts) -> list[dict[str, Tensor]]:
    shards: list[dict[str, Tensor]] = [{}]
    shard_bytes = 0
    for component, tensors in state_dicts.items():
        for name, tensor in tensors.items():
            if shard_bytes + tensor.nbytes > MAX_SHARD_BYTES:
                shards.append({})
                shard_bytes = 0
            shards[-1][f"{component}:{name}"] = tensor.detach().cpu().contiguous()
            shard_bytes += tensor.nbytes
    return shards


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
