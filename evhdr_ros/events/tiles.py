"""Arrays with one element for each TILE x TILE square of an image."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import TILE
from evhdr_ros.jit import kernel

Image = NDArray[np.float32]
TileMask = NDArray[np.bool_]
TileValues = NDArray[np.float32]


def get_tile_shape(image_shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the rows and columns of tiles that cover an image, incomplete tiles included."""
    return -(-image_shape[0] // TILE), -(-image_shape[1] // TILE)


@kernel
def dilate_tiles(tiles: TileMask, radius: int) -> TileMask:
    """Dilate `tiles` `radius` times with a 3x3 kernel."""
    height, width = tiles.shape
    source, column_flags = tiles.view(np.uint8), np.zeros(width + 2, np.uint8)
    for _ in range(radius):
        dilated = np.empty(tiles.shape, np.uint8)
        for y in range(height):
            above, below = source[max(y - 1, 0)], source[min(y + 1, height - 1)]
            for x in range(width):
                column_flags[x + 1] = above[x] | source[y, x] | below[x]
            for x in range(width):
                dilated[y, x] = column_flags[x] | column_flags[x + 1] | column_flags[x + 2]
        source = dilated
    return source.view(np.bool_)
