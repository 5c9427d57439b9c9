"""From grey pixels to the detector's features: wavelet transform, lighting correction, quantised groups.

Everything is computed once for a whole image and shared by all windows. A *cell* is two pixels square, and each
subband has one coefficient a cell: the second level is not decimated, so that a window can start at any cell.
"""

import cv2
import numpy as np
from numba import njit

CELL = 2
BORDER = 7  # cells beyond a window whose pixels reach its features
BANDS = ("H1", "V1", "A2", "H2", "V2", "D2")  # horizontal, vertical and diagonal detail, and the approximation
H1, V1, A2, H2, V2, D2 = range(len(BANDS))
GROUP_SIZE = 4
BINS = 3**GROUP_SIZE

_LIGHT_WINDOW = (7, 7)
_NOISE = np.float32(1.0)  # in grey levels: flat regions stay flat after lighting correction
_CUTS = np.array([0.18, 0.18, 0.5, 0.18, 0.18, 0.09], np.float32)  # a band's dead zone, as a share of local contrast


def _candidate_groups() -> np.ndarray:
    """Small sets of dependent coefficients, each a (band, row, column): neighbours in space, orientation or scale."""
    square, across, down = [(0, 0), (0, 2), (2, 0), (2, 2)], [(1, x) for x in range(4)], [(y, 1) for y in range(4)]
    groups = [[(band, *at) for at in layout] for band in (A2, H2, V2) for layout in (square, across, down)]
    groups.append([(D2, *at) for at in square])
    for first, second in ((H2, V2), (A2, H2), (A2, V2), (A2, D2), (H1, H2), (V1, V2), (H1, V1)):
        for pair in ([(1, 1), (1, 2)], [(1, 1), (2, 1)]):
            groups.append([(band, *at) for band in (first, second) for at in pair])
    groups.append([(band, 1, 1) for band in (A2, H2, V2, D2)])
    return np.array(groups, np.int64)


CANDIDATE_GROUPS = _candidate_groups()
GROUP_REACH = 3  # cells to the right of and below a group's position


@njit(inline="always", fastmath=True)
def _filter(a: float, b: float, c: float, d: float, e: float) -> tuple[float, float]:
    """The 5/3 analysis filters, both centred on c, with unit gain."""
    low = np.float32(0.75) * c + np.float32(0.25) * (b + d) - np.float32(0.125) * (a + e)
    return low, np.float32(0.5) * c - np.float32(0.25) * (b + d)


@njit(inline="always", fastmath=True)
def _analyse(image: np.ndarray, step: int, a: np.ndarray, h: np.ndarray, v: np.ndarray, d: np.ndarray) -> None:
    """One level of the transform at every `step`th pixel. The image's border repeats."""
    height, width = image.shape
    low, high = np.empty(width + 4, np.float32), np.empty(width + 4, np.float32)
    for row in range(a.shape[0]):
        y = row * step
        p, q, r = image[max(y - 2, 0)], image[max(y - 1, 0)], image[y]
        s, t = image[min(y + 1, height - 1)], image[min(y + 2, height - 1)]
        for x in range(width):
            low[x + 2], high[x + 2] = _filter(
                np.float32(p[x]), np.float32(q[x]), np.float32(r[x]), np.float32(s[x]), np.float32(t[x])
            )
        for line, smooth, detail in ((low, a[row], v[row]), (high, h[row], d[row])):
            line[0] = line[1] = line[2]
            line[width + 3] = line[width + 2] = line[width + 1]
            for column in range(len(smooth)):
                x = column * step
                smooth[column], detail[column] = _filter(line[x], line[x + 1], line[x + 2], line[x + 3], line[x + 4])


@njit(cache=True, nogil=True, fastmath=True)
def transform(grey: np.ndarray) -> np.ndarray:
    """Two levels of the 5/3 transform (`bior2.2`) of a uint8 image, as (BANDS, rows, columns) of cells."""
    bands = np.empty((7, grey.shape[0] // CELL, grey.shape[1] // CELL), np.float32)
    _analyse(grey, CELL, bands[6], bands[H1], bands[V1], bands[D2])  # the finest diagonal is noise, and is overwritten
    _analyse(bands[6], 1, bands[A2], bands[H2], bands[V2], bands[D2])
    return bands[:6]


@njit(cache=True, nogil=True, fastmath=True)
def _remove_brightness(bands: np.ndarray, brightness: np.ndarray, noise: float) -> np.ndarray:
    """Centre the approximation in place, and return each cell's contrast."""
    a, h, v, flat = bands[A2].ravel(), bands[H2].ravel(), bands[V2].ravel(), brightness.ravel()
    for index in range(len(flat)):
        a[index] -= flat[index]
        flat[index] = np.float32(0.5) * abs(a[index]) + abs(h[index]) + abs(v[index]) + noise
    return brightness


@njit(cache=True, nogil=True, fastmath=True)
def _quantise(bands: np.ndarray, contrast: np.ndarray, cuts: np.ndarray, groups: np.ndarray, codes: np.ndarray) -> None:
    n_bands, rows, columns = bands.shape
    size, scale = rows * columns, contrast.ravel()
    digits = np.ones((n_bands, size + GROUP_REACH * (columns + 1)), np.uint8)
    for band in range(n_bands):
        values, out, share = bands[band].ravel(), digits[band], cuts[band]
        for index in range(size):
            cut = share * scale[index]
            out[index] = np.uint8(values[index] > cut) + np.uint8(values[index] >= -cut)
    for number, group in enumerate(groups):
        starts, out = group[:, 1] * columns + group[:, 2], codes[number]
        a, b = digits[group[0, 0]][starts[0] :], digits[group[1, 0]][starts[1] :]
        c, d = digits[group[2, 0]][starts[2] :], digits[group[3, 0]][starts[3] :]
        for index in range(size):
            out[index] = 27 * a[index] + 9 * b[index] + 3 * c[index] + d[index]


def encode(grey: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's code, 0 to BINS - 1, at each cell: (len(groups), rows, columns).

    A coefficient is negative, near zero or positive, measured against the contrast around it. So a code is the same
    in sun and shade. The codes of the last GROUP_REACH rows and columns mean nothing.
    """
    bands = transform(grey)
    contrast = cv2.blur(_remove_brightness(bands, cv2.blur(bands[A2], _LIGHT_WINDOW), _NOISE), _LIGHT_WINDOW)
    codes = np.empty((len(groups), contrast.size), np.uint8)
    _quantise(bands, contrast, _CUTS, groups, codes)
    return codes.reshape(len(groups), *contrast.shape)
