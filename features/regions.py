"""An image as a bag of regions: the whole of it, then overlapping windows."""

import numpy as np

_GRIDS = ((1, 1.0), (2, 0.6), (3, 0.4))
"""Windows along a side, and their share of it."""

REGIONS = np.array(
    [
        (left, top, size, size)
        for count, size in _GRIDS
        for top in np.linspace(0, 1 - size, count)
        for left in np.linspace(0, 1 - size, count)
    ]
).round(6)
"""Left, top, width and height, as shares of the image."""


def region_masks(grid: int) -> np.ndarray:
    """(regions, grid * grid): whether each patch's centre is in each region."""
    centres = (np.arange(grid) + 0.5) / grid
    across, down = (abs(centres - REGIONS[:, [axis]] - REGIONS[:, 2:3] / 2) <= REGIONS[:, 2:3] / 2 for axis in (0, 1))
    return (down[:, :, None] & across[:, None, :]).reshape(len(REGIONS), -1)
