import onnx
import pytest

from evhdr_ros.backends import BackendError, BackendOptions, validation
from evhdr_ros.backends.export import export_onnx
from evhdr_ros.backends.onnx_runtime import OnnxSession
from evhdr_ros.backends.tensorrt import engine

SIZE = 64, 96
STATE_TENSORS = [  # shape, and whether it is float32 in a float16 model
    ((1, 1, 64, 96), True),
    ((1, 32, 16, 24), False),
    ((1, 64, 8, 12), False),
    ((1, 64, 8, 12), True),
    *[((1, 32, 16, 24), False), ((1, 32, 8, 12), False), ((1, 32, 4, 6), False)] * 2,
    ((1, 1, 64, 96), False),
    ((1, 32, 32, 48), False),
]
EXPECTED_INPUTS = {"voxels": ((1, 64, 96, 5), True), "update": ((1, 1, 8, 12), True)}
EXPECTED_INPUTS |= {f"state_{index}": tensor for index, tensor in enumerate(STATE_TENSORS)}
EXPECTED_OUTPUTS = {f"next_state_{index}": tensor for index, tensor in enumerate(STATE_TENSORS)}


@pytest.fixture(scope="module")
def float16_model():
    return export_onnx(BackendOptions(), "float16", SIZE)


def test_float16_export_is_standard_onnx_and_matches_float32(float16_model):
    model = onnx.load_from_string(float16_model)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    tensor_types = {model_input.name: model_input.type.tensor_type for model_input in model.graph.input}
    assert {
        name: (tuple(axis.dim_value for axis in tensor.shape.dim), tensor.elem_type == onnx.TensorProto.FLOAT)
        for name, tensor in tensor_types.items()
    } == EXPECTED_INPUTS
    with OnnxSession(float16_model, *SIZE, history_length=2) as session:
        assert max(validation.compare_with_reference(session, BackendOptions(), 30)) < 0.02


def test_tensorrt_network_has_the_tensors_that_a_session_binds(float16_model):
    trt = pytest.importorskip("tensorrt_rtx")
    builder = trt.Builder(engine._get_logger(trt))
    network, _parser = engine.parse_network(trt, builder, float16_model)
    tensors = [*map(network.get_input, range(network.num_inputs)), *map(network.get_output, range(network.num_outputs))]
    actual = {tensor.name: (tuple(tensor.shape), tensor.dtype == trt.float32) for tensor in tensors}
    assert actual == EXPECTED_INPUTS | EXPECTED_OUTPUTS


def test_tensorrt_rtx_builds_an_engine_with_those_tensors_without_a_gpu():
    """Deserializing needs a GPU, so this searches the engine's bytes."""
    pytest.importorskip("tensorrt_rtx")
    serialized_engine = engine.build_engine(BackendOptions(), "float16", SIZE, capability=89)
    assert [name for name in EXPECTED_INPUTS | EXPECTED_OUTPUTS if name.encode() not in serialized_engine] == []


def test_unknown_compute_capability_error_lists_the_supported_ones():
    pytest.importorskip("tensorrt_rtx")
    with pytest.raises(BackendError, match=r"compute capabilities .*89.*; got 12"):
        engine.build_engine(BackendOptions(), "float16", (32, 32), capability=12)
