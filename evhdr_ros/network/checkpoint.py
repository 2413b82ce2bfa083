"""Checkpoints: safetensors, with the architecture and a format version in the metadata. Nothing is unpickled."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from evhdr_ros.errors import EvhdrError
from evhdr_ros.network.architecture import Architecture

if TYPE_CHECKING:
    import torch

    from evhdr_ros.network.model import Network

FORMAT_NAME = "evhdr"
FORMAT_VERSION = 1
FLOAT_DTYPES = ("F16", "BF16", "F32", "F64")  # as safetensors names them
DEFAULT_WEIGHTS = Path(__file__).with_name("default.safetensors")


class CheckpointError(EvhdrError):
    """The file at `path` is not a usable checkpoint."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}; use weights written by evhdr-train, or omit them for the default weights")


def read_architecture(path: Path) -> Architecture:
    """Return the architecture in a checkpoint's metadata, without reading its tensors. Raises `CheckpointError`."""
    with _open_checkpoint(path, "numpy") as file:
        return _parse_architecture(path, file.metadata() or {})


def load_network(path: Path = DEFAULT_WEIGHTS) -> "Network":
    """Return the network of a checkpoint, in float32 on the CPU and in evaluation mode. Raises `CheckpointError`.

    The header is validated before any weights are allocated, so memory use is proportional to the file's size.
    """
    from evhdr_ros.network.model import Network

    with _open_checkpoint(path, "pt") as file:
        architecture = _parse_architecture(path, file.metadata() or {})
        tensor_names = file.keys()
        _validate_tensor_headers(path, {name: file.get_slice(name) for name in tensor_names}, architecture)
        network = Network(architecture)
        network.load_state_dict({name: file.get_tensor(name) for name in tensor_names})
    for name, tensor in network.state_dict().items():
        if not tensor.isfinite().all():
            raise CheckpointError(path, f"tensor {name} has non-finite values")
    return network.eval()


def save_network(network: "Network", path: Path, dtype: "torch.dtype | None" = None) -> None:
    """Write `network`, converted to `dtype`. `path` is replaced atomically, so a reader never sees a partial file."""
    from safetensors.torch import save

    weights = {name: tensor.to("cpu", dtype).contiguous() for name, tensor in network.state_dict().items()}
    architecture_json = json.dumps(asdict(network.architecture))
    metadata = {"format": FORMAT_NAME, "version": str(FORMAT_VERSION), "architecture": architecture_json}
    partial_path = path.with_name(f"{path.name}.part")
    partial_path.write_bytes(save(weights, metadata))
    partial_path.replace(path)


@contextmanager
def _open_checkpoint(path: Path, framework: str) -> Iterator[Any]:
    try:
        if not path.is_file():
            raise CheckpointError(path, "no such file")
        with safe_open(path, framework) as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise CheckpointError(path, f"not a readable safetensors file ({error})") from error


def _parse_architecture(path: Path, metadata: dict[str, str]) -> Architecture:
    if metadata.get("format") != FORMAT_NAME:
        raise CheckpointError(path, "not an evhdr checkpoint")
    if (version := metadata.get("version")) != str(FORMAT_VERSION):
        raise CheckpointError(path, f"format version {version} needs a newer evhdr_ros")
    try:
        return Architecture(**json.loads(metadata["architecture"]))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise CheckpointError(path, f"invalid architecture metadata ({error})") from error


def _validate_tensor_headers(path: Path, headers: dict[str, Any], architecture: Architecture) -> None:
    """Raise unless the names, shapes and dtypes in `headers` are those of a network of `architecture`."""
    import torch

    from evhdr_ros.network.model import Network

    with torch.device("meta"):  # shapes without storage
        expected_shapes = {name: list(tensor.shape) for name, tensor in Network(architecture).state_dict().items()}
    actual_shapes = {name: header.get_shape() for name, header in headers.items()}
    for name in expected_shapes | actual_shapes:
        expected, actual = expected_shapes.get(name, "no tensor"), actual_shapes.get(name, "no tensor")
        if actual != expected:
            raise CheckpointError(path, f"{name!r} does not match the architecture: expected {expected}, got {actual}")
        if (dtype := headers[name].get_dtype()) not in FLOAT_DTYPES:
            raise CheckpointError(path, f"tensor {name} must be one of {', '.join(FLOAT_DTYPES)}, got {dtype}")
