"""The hyperparameters that determine a network's shape."""

from dataclasses import dataclass, fields

STRIDE = 32  # the network's input height and width are multiples of this
PYRAMID_STRIDES = (4, 8, 16)  # input pixels per feature, at each level of the alignment pyramid
TAPS = 9  # sampling points of a 3x3 deformable convolution
MAX_NEIGHBORS = 8
MAX_CHANNELS = 1024


def get_padded_size(height: int, width: int) -> tuple[int, int]:
    """Return `height` and `width`, each rounded up to a multiple of STRIDE."""
    return height + -height % STRIDE, width + -width % STRIDE


@dataclass(frozen=True)
class Architecture:
    """The field names are stored in checkpoints and recipes. Raises `ValueError` for a wrong type or range."""

    neighbours: int = 1  # N: a frame is computed from 2N+1 voxel grids
    features: int = 32  # channels of the extractor and the alignment
    width4: int = 64  # channels of the decoder at 1/4 resolution
    width8: int = 96
    width16: int = 128  # also at 1/32
    memory: int = 64  # channels of the ConvLSTM
    alignment: bool = True
    attention: bool = True
    lstm: bool = True

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not field.type:
                raise ValueError(f"{field.name} must be {type(field.default).__name__}, got {value!r}")
            minimum, maximum = (0, MAX_NEIGHBORS) if field.name == "neighbours" else (1, MAX_CHANNELS)
            if field.type is int and not minimum <= value <= maximum:
                raise ValueError(f"{field.name} must be from {minimum} to {maximum}, got {value}")

    @property
    def grids(self) -> int:
        """The number of voxel grids that one frame is computed from: 2N+1."""
        return 2 * self.neighbours + 1
