"""Which voxel grids a frame is computed from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RingLayout:
    """The indexing of the ring buffer of voxel grids. Index 0 is the oldest grid, and `radius` is the central one.

    Args:
        radius: N, which is `Architecture.neighbours`.
        lookahead: Whether a frame waits for the N grids after its own. If not, its own grid substitutes for them.
    """

    radius: int
    lookahead: bool = True

    @property
    def output_delay(self) -> int:
        """The number of steps from a grid's input to its frame's output."""
        return self.radius if self.lookahead else 0

    @property
    def history_length(self) -> int:
        """The number of grids that are stored between steps, which is also the index of the newest grid."""
        return self.radius + self.output_delay

    @property
    def input_indices(self) -> list[int]:
        """The ring index of each of the network's 2N+1 inputs, in order."""
        return [min(index, self.history_length) for index in range(2 * self.radius + 1)]
