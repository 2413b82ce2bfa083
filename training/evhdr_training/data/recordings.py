"""Recordings with reference frames, split into windows and voxelized by the pipeline's own stages."""

import tempfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from evhdr_ros.events import BINS, Events
from evhdr_ros.events.host_voxelizer import HostVoxelizer
from evhdr_ros.events.voxel_grid import SensorRegion, Voxelizer
from evhdr_ros.events.windowing import Window
from evhdr_ros.pipeline import Settings
from evhdr_ros.pipeline.event_windower import EventWindower
from evhdr_ros.recordings import ReadOptions, RecordingError, open_recording
from evhdr_training.data.clip import Clip, concatenate_clips
from evhdr_training.data.references import check_frame_size, estimate_log_radiance
from evhdr_training.simulator.sensor_simulator import BatchShape


class _StoredWindow(NamedTuple):
    start_ns: int
    end_ns: int
    file_offset: int
    frame_time_ns: int | None


class RecordingDataset:
    """The windows of a recording, unpacked into a temporary file for random access with bounded memory.

    Raises `RecordingError` if the recording is unreadable, or has no frame during its events.
    """

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._windows: list[_StoredWindow] = []
        self._frame_offsets: dict[int, int] = {}  # by frame time
        with open_recording(path, options) as recording:
            self.width, self.height = recording.size
            for time_ns, image in recording.frames():
                check_frame_size(recording, image)
                self._frame_offsets[time_ns] = self._append_arrays(*estimate_log_radiance(image))
            if not self._frame_offsets:
                raise RecordingError(path, "the recording has no frames to use as targets")
            windower = EventWindower(self.width, self.height, Settings(), externally_triggered=True)
            windower.add_frame_times(sorted(self._frame_offsets))
            complete_windows = chain.from_iterable(map(windower.push_events, recording.events()))
            for window in chain(complete_windows, windower.flush_windows()):
                if window.end > window.start:
                    file_offset = self._append_arrays(*Events.concatenate(window.batches).columns)
                    self._windows.append(_StoredWindow(window.start, window.end, file_offset, window.stamp))
        if all(window.frame_time_ns is None for window in self._windows):
            raise RecordingError(path, "no frame lies within the time range of the events")

    def __len__(self) -> int:
        return len(self._windows)

    def read_window(self, index: int, voxelizer: Voxelizer, height: int, width: int) -> Clip:
        """Return one window of the voxelizer's region, padded to `height` x `width`.

        The padding, and any window after the end of the recording, has no events and no valid target.
        """
        grid = np.zeros((height, width, BINS), np.float32)
        target, valid_mask = np.zeros((2, height, width), np.float32)
        if index < len(self):
            start_ns, end_ns, file_offset, frame_time_ns = self._windows[index]
            events = Events(*self._read_arrays(file_offset, 4))
            voxelizer.fill_grid(grid, Window(start_ns, end_ns, (events,), frame_time_ns))
            if frame_time_ns is not None:
                region = voxelizer.region
                crop = np.s_[region.y : region.y + region.height, region.x : region.x + region.width]
                frame_target, frame_mask = self._read_arrays(self._frame_offsets[frame_time_ns], 2)
                target[: region.height, : region.width] = frame_target[crop]
                valid_mask[: region.height, : region.width] = frame_mask[crop]
        return Clip(*(torch.from_numpy(array)[None, None] for array in (grid.transpose(2, 0, 1), target, valid_mask)))

    def _append_arrays(self, *arrays: np.ndarray) -> int:
        file_offset = self._file.tell()
        for array in arrays:
            np.save(self._file, array)
        return file_offset

    def _read_arrays(self, file_offset: int, array_count: int) -> list[np.ndarray]:
        self._file.seek(file_offset)
        return [np.load(self._file) for _ in range(array_count)]


class _Excerpt(NamedTuple):
    dataset: RecordingDataset
    first_index: int
    voxelizer: Voxelizer
    flipped_axes: list[int]


class RecordedSource:
    """A `ClipSource` of randomly cropped and flipped excerpts, each `window_count` long if its recording allows."""

    is_recorded = True

    def __init__(
        self,
        datasets: Sequence[RecordingDataset],
        shape: BatchShape,
        window_count: int,
        seed: Sequence[int],
        device: torch.device,
    ) -> None:
        generator, lengths = np.random.default_rng(seed), np.array([len(dataset) for dataset in datasets])
        self.thresholds = torch.full((shape.sequence_count,), Settings().contrast_threshold, device=device)
        self._shape, self._next_index = shape, 0
        self._excerpts = []
        for dataset_index in generator.choice(len(datasets), shape.sequence_count, p=lengths / lengths.sum()):
            dataset = datasets[dataset_index]
            width, height = min(shape.width, dataset.width), min(shape.height, dataset.height)
            maxima = dataset.width - width, dataset.height - height, max(len(dataset) - window_count, 0)
            x, y, first_index = generator.integers(maxima, endpoint=True).tolist()
            flipped_axes = [axis for axis in (-1, -2) if generator.random() < 0.5]
            voxelizer = HostVoxelizer(SensorRegion(x, y, width, height))
            self._excerpts.append(_Excerpt(dataset, first_index, voxelizer, flipped_axes))

    def read_windows(self, window_count: int) -> Clip:
        _, height, width = self._shape
        indices = range(self._next_index, self._next_index + window_count)
        self._next_index += window_count
        sequences = []
        for dataset, first_index, voxelizer, flipped_axes in self._excerpts:
            windows = [dataset.read_window(first_index + index, voxelizer, height, width) for index in indices]
            sequences.append(Clip(*(tensor.flip(flipped_axes) for tensor in concatenate_clips(windows))))
        return Clip(*(tensor.to(self.thresholds.device) for tensor in concatenate_clips(sequences, axis=1)))
