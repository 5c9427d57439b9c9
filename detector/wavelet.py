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
_NOISE = np.float32(2.0)  # in grey levels: flat regions stay flat after lighting correction
_CUTS = np.array([0.18, 0.18, 0.5, 0.18, 0.18, 0.09], np.float32)  # a band's dead zone, as a share of local contrast


def _groups() -> np.ndarray:
    """Small sets of dependent coefficients, each a (band, row, column): neighbours in space, orientation or scale."""
    square, across, down = [(0, 0), (0, 2), (2, 0), (2, 2)], [(1, x) for x in range(4)], [(y, 1) for y in range(4)]
    groups = [[(band, *at) for at in layout] for band in (A2, H2, V2) for layout in (square, across, down)]
    groups.append([(D2, *at) for at in square])
    for first, second in ((H2, V2), (A2, H2), (A2, V2), (A2, D2), (H1, H2), (V1, V2), (H1, V1)):
        for pair in ([(1, 1), (1, 2)], [(1, 1), (2, 1)]):
            groups.append([(band, *at) for band in (first, second) for at in pair])
    groups.append([(band, 1, 1) for band in (A2, H2, V2, D2)])
    return np.array(groups, np.int64)


GROUPS = _groups()
GROUP_REACH = 3  # cells to the right of and below a group's position


@njit(cache=True, nogil=True, fastmath=True)
def _filter(taps: tuple[np.ndarray, ...], low: np.ndarray, high: np.ndarray) -> None:
    """The 5/3 analysis filters, with unit gain, over five shifted lines. Plain contiguous lines let this vectorise."""
    a, b, c, d, e = taps
    for x in range(len(low)):
        middle, near = np.float32(c[x]), np.float32(0.25) * (np.float32(b[x]) + np.float32(d[x]))
        low[x] = np.float32(0.75) * middle + near - np.float32(0.125) * (np.float32(a[x]) + np.float32(e[x]))
        high[x] = np.float32(0.5) * middle - near


@njit(cache=True, nogil=True)
def _split_rows(image: np.ndarray, step: int) -> np.ndarray:
    """Low and high pass down the columns, at every `step`th row. The image's border repeats."""
    last = len(image) - 1
    out = np.empty((2, len(image) // step, image.shape[1]), np.float32)
    for row in range(out.shape[1]):
        y = row * step
        above, below = (image[max(y - 2, 0)], image[max(y - 1, 0)]), (image[min(y + 1, last)], image[min(y + 2, last)])
        _filter((above[0], above[1], image[y], below[0], below[1]), out[0, row], out[1, row])
    return out


@njit(cache=True, nogil=True)
def _split_columns(plane: np.ndarray, step: int, low: np.ndarray, high: np.ndarray) -> None:
    """Low and high pass along the rows, which are filtered as one long line and so run into each other at the ends."""
    line, low, high = plane.ravel(), low.ravel(), high.ravel()
    if step == 1:
        taps = line, line[1:], line[2:], line[3:], line[4:]
    else:
        even, odd = np.empty(len(low), np.float32), np.empty(len(low), np.float32)
        for x in range(len(low)):
            even[x], odd[x] = line[np.uint64(2 * x)], line[np.uint64(2 * x + 1)]
        taps = even, odd, even[1:], odd[1:], even[2:]
    edge = 2 // step
    _filter(taps, low[edge:-edge], high[edge:-edge])
    low[:edge], low[-edge:], high[:edge], high[-edge:] = low[edge], low[-edge - 1], 0, 0


@njit(cache=True, nogil=True)
def transform(grey: np.ndarray) -> np.ndarray:
    """Two levels of the 5/3 transform (`bior2.2`) of a uint8 image of even width, as (BANDS, rows, columns) of cells.

    The three cells at each end of a row are not exact.
    """
    bands = np.empty((len(BANDS), grey.shape[0] // CELL, grey.shape[1] // CELL), np.float32)
    first = _split_rows(grey, CELL)
    _split_columns(first[0], CELL, bands[A2], bands[V1])
    _split_columns(first[1], CELL, bands[H1], bands[D2])  # the finest diagonal is noise, and is overwritten
    second = _split_rows(bands[A2], 1)
    _split_columns(second[0], 1, bands[A2], bands[V2])
    _split_columns(second[1], 1, bands[H2], bands[D2])
    return bands


@njit(cache=True, nogil=True, fastmath=True)
def _remove_brightness(bands: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """Centre the approximation in place, and return each cell's contrast."""
    a, h, v, flat = bands[A2].ravel(), bands[H2].ravel(), bands[V2].ravel(), brightness.ravel()
    for index in range(len(flat)):
        a[index] -= flat[index]
        flat[index] = np.float32(0.5) * abs(a[index]) + abs(h[index]) + abs(v[index]) + _NOISE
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


def encode(grey: np.ndarray) -> np.ndarray:
    """Each group's code, 0 to BINS - 1, at each cell: (len(GROUPS), rows, columns).

    A coefficient is negative, near zero or positive, measured against the contrast around it. So a code is the same
    in sun and shade. The codes of the last GROUP_REACH rows and columns mean nothing.
    """
    bands = transform(grey)
    contrast = cv2.blur(_remove_brightness(bands, cv2.blur(bands[A2], _LIGHT_WINDOW)), _LIGHT_WINDOW)
    codes = np.empty((len(GROUPS), contrast.size), np.uint8)
    _quantise(bands, contrast, _CUTS, GROUPS, codes)
    return codes.reshape(len(GROUPS), *contrast.shape)
