"""The images that scenes are composed of, generated once per run."""

import multiprocessing
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evhdr_training.simulator.scene_files import read_scene_file, select_scene_files
from evhdr_training.simulator.textures import (
    OUTLINE_SIZE,
    TEXTURE_SIZE,
    generate_illumination_map,
    generate_outline,
    generate_texture,
)

if TYPE_CHECKING:  # worker processes import this module, and do not need PyTorch
    import torch

# Large banks use processes, so that they do not compete for the GIL with torch.compile in the main thread.
MIN_TEXTURES_FOR_PROCESSES = 1000
MAX_PROCESSES = 8
IMAGES_PER_TASK = 16


class TextureCounts(NamedTuple):
    """The number of images of each type in a bank."""

    textures: int
    illumination_maps: int
    outlines: int


class _BankSpec(NamedTuple):
    counts: TextureCounts
    scene_files: list[Path]
    seed: tuple[int, int]
    directory: Path

    def map_arrays(self, create: bool = False) -> tuple[NDArray[np.float16], NDArray[np.float16]]:
        """Map the temporary files that workers write into: textures then illumination maps, and outlines."""
        image_shape = self.counts.textures + self.counts.illumination_maps, TEXTURE_SIZE, TEXTURE_SIZE
        outline_shape = self.counts.outlines, OUTLINE_SIZE, OUTLINE_SIZE
        images, outlines = (
            np.memmap(self.directory / name, np.float16, "w+" if create else "r+", shape=shape)
            for name, shape in (("images", image_shape), ("outlines", outline_shape))
        )
        return images, outlines


class TextureBank:
    """`texture_count` textures, plus illumination maps and outlines, generated in the background.

    Textures are procedural, or mixed with crops of the files in `scene_directories`. A `held_out` bank shares no file
    and no random stream with a training bank. Raises `TrainingError` if a directory contains no scene file.
    """

    def __init__(
        self,
        texture_count: int,
        scene_directories: Sequence[Path] = (),
        seed: int = 0,
        held_out: bool = False,
        device: "torch.device | str" = "cpu",
    ) -> None:
        self.counts = TextureCounts(texture_count, 1 + texture_count // 5, 2 + texture_count // 10)
        scene_files = select_scene_files(scene_directories, held_out)
        self._device = device
        self._tensors: tuple[torch.Tensor, torch.Tensor] | None = None
        self._directory = tempfile.TemporaryDirectory(prefix="evhdr-textures-")
        self._spec = _BankSpec(self.counts, scene_files, (seed, int(held_out)), Path(self._directory.name))
        self._arrays = self._spec.map_arrays(create=True)
        self._executor = _create_executor(texture_count)
        indices = range(sum(self.counts))
        self._tasks = [
            self._executor.submit(_generate_images, self._spec, indices[start : start + IMAGES_PER_TASK])
            for start in indices[::IMAGES_PER_TASK]
        ]

    def get_tensors(self) -> "tuple[torch.Tensor, torch.Tensor]":
        """Wait for generation, and return float32 (textures then illumination maps, outlines) on the bank's device.

        Raises `TrainingError` if a scene file is unreadable.
        """
        import torch

        if self._tensors is None:
            try:
                for task in self._tasks:
                    task.result()
                images, outlines = (torch.from_numpy(array).to(self._device).float() for array in self._arrays)
                self._tensors = images, outlines
            finally:
                self.close()
        return self._tensors

    def close(self) -> None:
        """Cancel pending generation and delete the temporary files. Tensors that were returned stay valid."""
        self._executor.shutdown(cancel_futures=True)
        self._arrays = (np.empty(0, np.float16), np.empty(0, np.float16))
        self._directory.cleanup()
        read_scene_file.cache_clear()


def _create_executor(texture_count: int) -> Executor:
    worker_count = min(os.cpu_count() or 1, MAX_PROCESSES)
    if texture_count < MIN_TEXTURES_FOR_PROCESSES:
        return ThreadPoolExecutor(worker_count)
    return ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker)


def _initialize_worker() -> None:
    cv2.setNumThreads(1)


def _generate_images(spec: _BankSpec, indices: range) -> None:
    """Generate the images at `indices`, which count textures, then illumination maps, then outlines."""
    images, outlines = spec.map_arrays()
    for index in indices:
        generator = np.random.default_rng([*spec.seed, index])
        if index < spec.counts.textures:
            images[index] = generate_texture(generator, spec.scene_files)
        elif index < len(images):
            images[index] = generate_illumination_map(generator)
        else:
            outlines[index - len(images)] = generate_outline(generator)
