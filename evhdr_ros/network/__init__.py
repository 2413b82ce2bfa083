"""The recurrent network and its checkpoints.

Importing this package does not import PyTorch, so that a backend with a cached model starts without it.
The attribute names of the `nn.Module` classes, and their order, are a stored format: do not change them.
"""

from evhdr_ros.network.architecture import STRIDE, Architecture, get_padded_size
from evhdr_ros.network.checkpoint import (
    DEFAULT_WEIGHTS,
    CheckpointError,
    load_network,
    read_architecture,
    save_network,
)
from evhdr_ros.network.ring import RingLayout

__all__ = [
    "DEFAULT_WEIGHTS",
    "STRIDE",
    "Architecture",
    "CheckpointError",
    "RingLayout",
    "get_padded_size",
    "load_network",
    "read_architecture",
    "save_network",
]
