"""The `evhdr export` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from evhdr_ros.backends import BackendError, BackendOptions
from evhdr_ros.cli import console, options
from evhdr_ros.config.settings import ApplicationSettings
from evhdr_ros.network import get_padded_size

ENGINE_SUFFIXES = (".engine", ".plan")


@options.add_setting_options("weights", "lookahead")
def export(
    output: Annotated[Path, Option("--output", "-o", help="NAME.onnx, or NAME.engine for TensorRT.")],
    size: Annotated[str | None, Option(metavar="WxH", help="The sensor's size. Optional for ONNX.")] = None,
    precision: Annotated[
        str | None, Option(metavar="float32|float16", help="float16 is the default for engines.")
    ] = None,
    compute_capability: Annotated[
        int | None, Option(help="Build with TensorRT-RTX for another GPU's compute capability, such as 89.")
    ] = None,
    force: options.Force = False,
    *,
    settings: ApplicationSettings,
) -> None:
    """Write one streaming step with explicit state, as ONNX or as a TensorRT engine."""
    is_engine = output.suffix in ENGINE_SUFFIXES
    sensor_size = console.parse_size(size)
    grid_shape = get_padded_size(*sensor_size[::-1]) if sensor_size else None
    precision = precision or ("float16" if is_engine else "float32")
    if not is_engine and output.suffix != ".onnx":
        raise BackendError(f"{output}: the name must end in .onnx or .engine")
    if precision not in ("float32", "float16"):
        raise BackendError(f"--precision must be float32 or float16, not {precision!r}")
    if compute_capability and not is_engine:
        raise BackendError("--compute-capability needs an .engine output")
    from evhdr_ros.pipeline.settings import create_backend_options
    from evhdr_ros.recordings.output_guard import OutputGuard, OutputType

    output_type = OutputType.TENSORRT_ENGINE if is_engine else OutputType.ONNX_MODEL
    guard = OutputGuard(output, output_type, force=force, inputs=[settings.weights])
    backend_options = create_backend_options(settings)
    if is_engine:
        content = _build_engine(backend_options, precision, grid_shape, compute_capability)
    else:
        from evhdr_ros.backends.export import export_onnx

        content = export_onnx(backend_options, precision, grid_shape)
    with guard.stage_output() as staging_path:
        staging_path.write_bytes(content)
    grid_description = f"{grid_shape[1]}x{grid_shape[0]}" if grid_shape else "any multiple of 32"
    print(f"{output}: {precision}, for grids of {grid_description}")


def _build_engine(
    backend_options: BackendOptions, precision: str, grid_shape: tuple[int, int] | None, compute_capability: int | None
) -> bytes:
    if grid_shape is None:
        raise BackendError("a TensorRT engine has a fixed input size; give --size")
    from evhdr_ros.backends.tensorrt.backend import TensorRtBackend
    from evhdr_ros.backends.tensorrt.engine import build_engine

    if compute_capability:
        return build_engine(backend_options, precision, grid_shape, compute_capability)
    return TensorRtBackend(replace(backend_options, precision=precision)).build_validated_artifact(grid_shape)
