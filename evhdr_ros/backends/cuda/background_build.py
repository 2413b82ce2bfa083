"""Backends that build an artifact for this GPU on first use, validate it against PyTorch, and cache it.

A build runs in a subprocess (this module's `main`), so that it can neither block nor crash the node.
"""

import json
import logging
import subprocess
import sys
import tempfile
import weakref
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from evhdr_ros.backends import open_backend, validation
from evhdr_ros.backends.base import Backend, BackendError, BackendOptions, InferenceSession, VoxelGrid
from evhdr_ros.backends.cache import CacheEntry
from evhdr_ros.backends.cuda.session import DeviceSession
from evhdr_ros.backends.pytorch import TorchBackend
from evhdr_ros.errors import EvhdrError
from evhdr_ros.events.voxel_grid import SensorRegion, Voxelizer

VALIDATION_STEP_COUNT = 300

Size = tuple[int, int]  # the padded height and width

log = logging.getLogger(__name__)


class CompiledBackend(Backend):
    """The base class of those backends. `library_version` is part of the description and of the cache key."""

    artifact_name: str  # for log and error messages
    on_gpu = True

    def __init__(self, options: BackendOptions, library_version: str) -> None:
        super().__init__(options)
        if not torch.cuda.is_available():
            raise BackendError(f"the {self.name} backend needs a CUDA GPU, and PyTorch finds none; use backend auto")
        self._torch_backend = TorchBackend(replace(options, compile=False))
        self.precision = self._torch_backend.precision
        self.description = f"{library_version}, {torch.cuda.get_device_name()}, {self.precision}"

    @abstractmethod
    def build_artifact(self, size: Size) -> bytes:
        """Do the slow work for `size`, and return what `load_artifact` needs."""

    @abstractmethod
    def load_artifact(self, artifact: bytes, size: Size) -> DeviceSession:
        """Return a session that runs `artifact`."""

    def build_validated_artifact(self, size: Size) -> bytes:
        """Build an artifact, and raise `BackendError` unless it matches PyTorch over VALIDATION_STEP_COUNT steps."""
        artifact = self.build_artifact(size)
        with self.load_artifact(artifact, size) as session:
            result = validation.compare_with_reference(session, self.options, VALIDATION_STEP_COUNT)
        result.raise_if_failed(self.artifact_name)
        return artifact

    def get_warm_up_backend(self) -> Backend:
        return self._torch_backend

    def create_session(self, height: int, width: int) -> InferenceSession:
        size = height, width
        cache_entry = CacheEntry(self.name, self.options, size, self.description, torch.cuda.get_device_capability())
        if (artifact := cache_entry.read_content()) is not None:
            try:
                return self.load_artifact(artifact, size)
            except (BackendError, OSError, RuntimeError) as error:  # CUDA errors are `RuntimeError`
                log.warning("cannot load %s from the cache: %s", self.artifact_name, error)
        log.info("building %s for %dx%d; this can take minutes, and is cached", self.artifact_name, width, height)
        try:
            build = BuildProcess(self, size, cache_entry)
            if self.options.build_in_background:
                return FallbackSession(self._torch_backend.create_session(*size), build)
            return build.create_session()
        except BackendError as error:
            if not self.options.allow_fallback:
                raise
            log.warning("falling back to PyTorch: %s", error)
            return self._torch_backend.create_session(*size)


class BuildProcess:
    """Runs `backend.build_validated_artifact(size)` in a subprocess. Raises `BackendError` if it cannot start."""

    def __init__(self, backend: CompiledBackend, size: Size, cache_entry: CacheEntry) -> None:
        self._backend, self._size, self._cache_entry = backend, size, cache_entry
        self.artifact_name = backend.artifact_name
        options = backend.options
        try:
            directory = tempfile.TemporaryDirectory(prefix="evhdr-")
            self._artifact_path, self._log_path = Path(directory.name, "artifact"), Path(directory.name, "log")
            job = backend.name, str(options.weights), options.lookahead, backend.precision, size
            command = [sys.executable, "-m", __name__, json.dumps(job), str(self._artifact_path)]
            with self._log_path.open("w") as log_file:
                self._process = subprocess.Popen(command, stdout=log_file, stderr=log_file)
        except OSError as error:
            raise BackendError(f"cannot start building {self.artifact_name}: {error}") from error
        self._finalizer = weakref.finalize(self, _terminate_build, self._process, directory)  # also runs at exit

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def create_session(self) -> DeviceSession:
        """Wait for the build, then cache and load its artifact. Raises `BackendError` if either fails."""
        try:
            if exit_status := self._process.wait():
                log_lines = self._log_path.read_text(errors="replace").splitlines() or ["no output"]
                raise BackendError(f"building {self.artifact_name} failed with status {exit_status}: {log_lines[-1]}")
            artifact = self._artifact_path.read_bytes()
            self._cache_entry.write_content(artifact)
            return self._backend.load_artifact(artifact, self._size)
        except (OSError, RuntimeError) as error:
            raise BackendError(f"cannot load {self.artifact_name}: {error}") from error
        finally:
            self.close()

    def close(self) -> None:
        """Kill the subprocess if it is running, and delete its files."""
        self._finalizer()


def _terminate_build(process: subprocess.Popen, directory: tempfile.TemporaryDirectory) -> None:
    process.kill()
    process.wait()
    directory.cleanup()


class FallbackSession(InferenceSession):
    """Runs `torch_session` until `build` ends, and then the compiled session, which continues from the same state."""

    def __init__(self, torch_session: DeviceSession, build: BuildProcess) -> None:
        self._session = torch_session
        self._build: BuildProcess | None = build

    @property
    def voxels(self) -> VoxelGrid:  # type: ignore[override]
        return self._session.voxels

    @property
    def description(self) -> str:
        return self._session.description + (f", while building {self._build.artifact_name}" if self._build else "")

    def create_voxelizer(self, region: SensorRegion) -> Voxelizer:
        return self._session.create_voxelizer(region)

    def write_voxels(self, voxels: NDArray[np.float32]) -> None:
        self._session.write_voxels(voxels)

    def enqueue_step(self, update_mask: NDArray[np.float32], height: int, width: int) -> None:
        if self._build and self._build.has_exited():
            build, self._build = self._build, None
            self._switch_to_compiled_session(build)
        self._session.enqueue_step(update_mask, height, width)

    def wait_for_output(self) -> NDArray[np.float32] | None:
        return self._session.wait_for_output()

    def write_log_image(self, log_image: NDArray[np.float32]) -> None:
        self._session.write_log_image(log_image)

    def reset_state(self) -> None:
        self._session.reset_state()

    def close(self) -> None:
        if self._build:
            self._build.close()
            self._build = None
        self._session.close()

    def _switch_to_compiled_session(self, build: BuildProcess) -> None:
        try:
            compiled_session = build.create_session()
        except BackendError as error:
            log.error("continuing with PyTorch: %s", error)
            return
        compiled_session.continue_from(self._session)
        self._session = compiled_session
        log.info("switched to %s", compiled_session.description)


def main(job_json: str, artifact_path: str) -> None:
    """The subprocess of `BuildProcess`. On failure, its last line of output is the cause."""
    backend_name, weights, lookahead, precision, (height, width) = json.loads(job_json)
    try:
        backend = open_backend(backend_name, BackendOptions(Path(weights), lookahead, precision))
        Path(artifact_path).write_bytes(cast(CompiledBackend, backend).build_validated_artifact((height, width)))
    except EvhdrError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
