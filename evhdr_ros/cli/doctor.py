"""The `evhdr doctor` command."""

import os
import platform
from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec
from typing import Annotated

import typer

from evhdr_ros.backends import BACKENDS, BackendError
from evhdr_ros.cli import console, options
from evhdr_ros.config.settings import ApplicationSettings

PACKAGES = (
    "evhdr_ros",
    "numpy",
    "numba",
    "torch",
    "triton",
    "onnx",
    "onnxruntime",
    "tensorrt",
    "tensorrt_rtx",
    "rclpy",
)


@options.add_setting_options("weights", "lookahead", "threads", "compile")
def doctor(
    steps: Annotated[int, typer.Option(min=2, help="Number of recurrent steps to compare.")] = 200,
    size: Annotated[str, typer.Option(metavar="WxH", help="Sensor size for the comparison.")] = "128x96",
    *,
    settings: ApplicationSettings,
) -> None:
    """Report versions and message packages, and compare every available backend with float32 PyTorch."""
    width, height = console.parse_size(size) or (0, 0)
    _print_environment()
    raise typer.Exit(0 if _validate_backends(settings, width, height, steps) else 1)


def _print_environment() -> None:
    from evhdr_ros.messages.event_messages import EVENT_TYPES

    _print_row("python", f"{platform.python_version()} on {platform.machine()}")
    _print_row("ROS", os.environ.get("ROS_DISTRO", "no distribution is sourced"))
    for package in PACKAGES:
        _print_row(package, _get_package_version(package))
    for message_type in EVENT_TYPES:
        package = message_type.split("/")[0]
        _print_row(package, _get_install_status(package))


def _validate_backends(settings: ApplicationSettings, width: int, height: int, step_count: int) -> bool:
    """Print one row for each backend and precision, and return whether all that are available passed."""
    from evhdr_ros.backends import validation
    from evhdr_ros.network import get_padded_size
    from evhdr_ros.pipeline.settings import open_configured_backend

    print(
        f"\nRMS error in stops against float32 PyTorch, early and late in {step_count} steps; "
        f"the tolerance is {validation.TOLERANCE}"
    )
    all_passed = True
    for backend_name in BACKENDS[1:]:  # the first is "auto"
        try:
            precisions = open_configured_backend(replace(settings, backend=backend_name)).precisions
        except BackendError as error:
            _print_row(backend_name, f"unavailable: {error}")
            continue
        for precision in precisions:
            try:
                backend = open_configured_backend(replace(settings, backend=backend_name, precision=precision))
                session = backend.create_session(*get_padded_size(height, width))
                result = validation.compare_with_reference(session, backend.options, step_count)
                passed = result.passed
                outcome = f"{result.first_half_error:.4f} {result.second_half_error:.4f} {'ok' if passed else 'FAILED'}"
            except BackendError as error:
                passed, outcome = False, f"FAILED: {error}"
            all_passed &= passed
            _print_row(f"{backend_name} {precision}", outcome)
    return all_passed


def _print_row(label: str, value: str) -> None:
    print(f"{label:<22}{value}", flush=True)


def _get_package_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return _get_install_status(package)


def _get_install_status(package: str) -> str:
    return "installed" if find_spec(package) else "missing"
