import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from evhdr_ros.backends import BackendOptions, open_backend
from evhdr_ros.backends.export import export_onnx
from evhdr_ros.network import DEFAULT_WEIGHTS, Architecture, CheckpointError, load_network, save_network
from evhdr_ros.network.model import Network

VERSION_1_METADATA = {
    "format": "evhdr",
    "version": "1",
    "architecture": '{"neighbours": 1, "features": 32, "width4": 64, "width8": 96, "width16": 128, "memory": 64,'
    ' "alignment": true, "attention": true, "lstm": true}',
}
LARGEST_ARCHITECTURE = {"neighbours": 8} | dict.fromkeys(["features", "width4", "width8", "width16", "memory"], 1024)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_checkpoint_round_trip_preserves_architecture_and_weights(path):
    network = Network(Architecture(2, 8, 16, 12, 20, 4, lstm=False))
    save_network(network, path)
    loaded = load_network(path)
    assert loaded.architecture == network.architecture
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())


def test_format_version_1_loads(path):
    save_file(load_file(DEFAULT_WEIGHTS), path, VERSION_1_METADATA)
    assert load_network(path).architecture == Architecture()


@pytest.mark.parametrize(
    ("metadata", "tensors", "message"),
    [
        ({"format": "pt"}, {}, "not an evhdr checkpoint"),
        ({"version": "9"}, {}, "version 9 needs a newer"),
        ({"architecture": '{"features": 99999}'}, {}, "features must be from 1 to 1024, got 99999"),
        ({"architecture": '{"lstm": 3}'}, {}, "lstm must be bool, got 3"),
        ({"architecture": "[" * 200_000}, {}, "invalid architecture"),
        ({"architecture": '{"features": 8}'}, {}, r"expected \[8, 8, 4, 4\], got \[32, 8, 4, 4\]"),
        ({}, {"extra": torch.zeros(1)}, "'extra' does not match the architecture"),
        ({}, {"extract.to2.bias": torch.zeros(32, dtype=torch.int8)}, "got I8"),
        ({}, {"extract.to2.bias": torch.full([32], torch.nan)}, "extract.to2.bias has non-finite"),
        ({}, {"extract.to2.bias": torch.full([32], 1e300, dtype=torch.float64)}, "non-finite"),
    ],
)
def test_invalid_checkpoint_error_names_the_cause(path, metadata, tensors, message):
    save_file(load_file(DEFAULT_WEIGHTS) | tensors, path, VERSION_1_METADATA | metadata)
    with pytest.raises(CheckpointError, match=message):
        load_network(path)


@pytest.mark.parametrize("consumer", ["load_network", "export", "auto", "numba", "onnx", "torch"])
def test_tiny_checkpoint_with_huge_architecture_is_refused_before_allocation(path, consumer):
    metadata = VERSION_1_METADATA | {"architecture": json.dumps(LARGEST_ARCHITECTURE)}
    save_file({"extract.to2.bias": torch.zeros(1)}, path, metadata)

    def refuse_allocation(module, name, parameter):
        assert parameter.is_meta, f"{name} of {module} was allocated"

    hook = torch.nn.modules.module.register_module_parameter_registration_hook(refuse_allocation)
    with hook, pytest.raises(CheckpointError, match="does not match the architecture"):
        if consumer == "load_network":
            load_network(path)
        elif consumer == "export":
            export_onnx(BackendOptions(path), "float32")
        else:
            open_backend(consumer, BackendOptions(path))
