"""Batches of long sequences in progress. They are used round-robin, so consecutive updates see different scenes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from evhdr_training.data.clip import Clip, ClipSource, SimulatedSource, concatenate_clips
from evhdr_training.data.recordings import RecordedSource, RecordingDataset
from evhdr_training.recipe import Recipe
from evhdr_training.simulator.scene_simulator import SceneSimulator
from evhdr_training.simulator.sensor_simulator import BatchShape, upload_array
from evhdr_training.simulator.texture_bank import TextureBank


class SeedDomain(IntEnum):
    """The first element of a seed, which separates the random streams of the phases of a run."""

    TRAINING = 0
    PRETRAINING = 1
    VALIDATION = 2


@dataclass
class SequenceStream:
    """Reads a source in sequences of `frame_count` windows, and carries the recurrent state between them."""

    source: ClipSource
    shape: BatchShape
    frame_count: int
    context_radius: int  # N: the windows before and after a frame that the network reads
    remaining_sequences: int
    is_causal: Tensor  # (sequences,): true for a sequence without look-ahead
    state: Sequence[Tensor] = ()  # empty for the initial state
    _context: Clip | None = None

    @property
    def has_started(self) -> bool:
        return self._context is not None

    def read_sequence(self) -> Clip:
        """Return the next `frame_count` windows, with N more at each end. Windows before the start are empty."""
        self.remaining_sequences -= 1
        if self._context is None:
            windows = self.source.read_windows(self.frame_count + self.context_radius)
            empty_window = Clip(*map(torch.zeros_like, windows.select_windows(slice(1))))
            clip = concatenate_clips([*[empty_window] * self.context_radius, windows])
        else:
            clip = concatenate_clips([self._context, self.source.read_windows(self.frame_count)])
        # A view would keep the whole clip allocated for every stream.
        self._context = Clip(*map(torch.clone, clip.select_windows(slice(self.frame_count, None))))
        return clip


@dataclass
class StreamSampler:
    """Creates simulated and recorded streams on `device`."""

    recipe: Recipe
    bank: TextureBank
    datasets: Sequence[RecordingDataset]
    device: torch.device

    def cycle_streams(self, seed: Sequence[int], simulated_only: bool = False) -> Iterator[SequenceStream]:
        """Yield `data.streams` streams round-robin without end, replacing each when it is exhausted."""
        config, generator = self.recipe.data, np.random.default_rng([self.recipe.training.seed, *seed])
        streams: dict[int, SequenceStream] = {}
        for index in cycle(range(config.streams)):
            previous = streams.get(index)
            if previous is None or previous.remaining_sequences <= 0:
                is_recorded = bool(self.datasets) and not simulated_only and generator.random() < config.real
                stream_seed, shape = [int(generator.integers(1 << 62))], BatchShape(*config.get_batch_shape(index))
                streams[index] = self.create_stream(stream_seed, shape, is_recorded, previous.state if previous else ())
            yield streams[index]

    def create_stream(
        self, seed: Sequence[int], shape: BatchShape, is_recorded: bool = False, previous_state: Sequence[Tensor] = ()
    ) -> SequenceStream:
        """Return a stream of random length. Some simulated sequences start from `previous_state`, as a scene cut."""
        config, generator = self.recipe.data, np.random.default_rng([*seed, 1])
        update_count = round(config.longest ** (generator.random() ** 2))
        sequence_count = 1 + (update_count - 1) * (1 + config.coast)
        is_causal = upload_array(generator.random(shape.sequence_count) < config.causal, self.device).bool()
        source: ClipSource
        state = []
        if is_recorded:
            sequence_count = min(sequence_count, max(1, max(map(len, self.datasets)) // config.frames))
            source = RecordedSource(self.datasets, shape, sequence_count * config.frames, seed, self.device)
        else:
            simulator = SceneSimulator(self.bank, self.recipe.simulator, shape, seed)
            source = SimulatedSource(simulator, self.device)
            if previous_state and config.scene_cuts:
                # A cut teaches the network to discard a wrong image. A cut to a still scene would teach it to forget.
                is_cut = simulator.motion.detect_fast_start() & (generator.random(len(is_causal)) < config.scene_cuts)
                cut_mask = upload_array(is_cut, self.device).bool().view(-1, 1, 1, 1)
                state = [tensor * cut_mask for tensor in previous_state]
        radius = self.recipe.network.neighbours
        return SequenceStream(source, shape, config.frames, radius, sequence_count, is_causal, state)
