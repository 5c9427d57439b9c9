"""From grey pixels to the detector's features: wavelet transform, lighting correction, quantised groups.

Everything is computed once for a whole image and shared by all windows. A *cell* is two pixels square, and each
subband has one coefficient a cell: the second level is not decimated, so that a window can start at any cell.
"""

from functools import cache

import cv2
import numpy as np
from numba import njit
from pywt import Wavelet, wavelist  # pyright: ignore[reportAttributeAccessIssue] (they are compiled)

from ..errors import InvalidInputError
from .settings import DEFAULT_WAVELET

CELL = 2
BORDER = 7  # cells beyond a window whose pixels reach its features
BANDS = ("H1", "V1", "A2", "H2", "V2", "D2")  # horizontal, vertical and diagonal detail, and the approximation
H1, V1, A2, H2, V2, D2 = range(len(BANDS))
GROUP_SIZE = 4
BINS = 3**GROUP_SIZE

_TAPS = 5  # the longest filter that the compiled transform takes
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


@cache
def filter_bank(wavelet: str) -> np.ndarray:
    """PyWavelets' analysis filters as two rows, low and high pass: centred, with unit gain, and ready to correlate."""
    if wavelet not in wavelist(kind="discrete"):
        raise InvalidInputError(f"PyWavelets has no discrete wavelet {wavelet!r}. Name one such as haar or bior4.4.")
    low, high = (np.trim_zeros(np.array(taps[::-1])) / np.sqrt(2) for taps in Wavelet(wavelet).filter_bank[:2])
    bank = np.zeros((2, max(len(low) | 1, len(high) | 1, _TAPS)), np.float32)
    for row, taps in zip(bank, (low, -high), strict=True):
        row[(len(row) - len(taps) + 1) // 2 :][: len(taps)] = taps
    return bank


@njit(cache=True, nogil=True, fastmath=True)
def _filter(lines: tuple[np.ndarray, ...], bank: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Both filters, over five shifted lines. Plain contiguous lines let this vectorise."""
    (l0, l1, l2, l3, l4), (h0, h1, h2, h3, h4) = bank[0], bank[1]
    first, second, third, fourth, fifth = lines
    for x in range(len(low)):
        a, b, c = np.float32(first[x]), np.float32(second[x]), np.float32(third[x])
        d, e = np.float32(fourth[x]), np.float32(fifth[x])
        low[x] = l0 * a + l1 * b + l2 * c + l3 * d + l4 * e
        high[x] = h0 * a + h1 * b + h2 * c + h3 * d + h4 * e


@njit(cache=True, nogil=True)
def _split_rows(image: np.ndarray, bank: np.ndarray, step: int) -> np.ndarray:
    """Low and high pass down the columns, at every `step`th row. The image's border repeats."""
    last = len(image) - 1
    out = np.empty((2, len(image) // step, image.shape[1]), np.float32)
    for row in range(out.shape[1]):
        y = row * step
        above, below = (image[max(y - 2, 0)], image[max(y - 1, 0)]), (image[min(y + 1, last)], image[min(y + 2, last)])
        _filter((above[0], above[1], image[y], below[0], below[1]), bank, out[0, row], out[1, row])
    return out


@njit(cache=True, nogil=True)
def _split_columns(plane: np.ndarray, bank: np.ndarray, step: int, low: np.ndarray, high: np.ndarray) -> None:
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
    _filter(taps, bank, low[edge:-edge], high[edge:-edge])
    low[:edge], low[-edge:], high[:edge], high[-edge:] = low[edge], low[-edge - 1], 0, 0


@njit(cache=True, nogil=True)
def _short_transform(grey: np.ndarray, bank: np.ndarray) -> np.ndarray:
    bands = np.empty((len(BANDS), grey.shape[0] // CELL, grey.shape[1] // CELL), np.float32)
    first = _split_rows(grey, bank, CELL)
    _split_columns(first[0], bank, CELL, bands[A2], bands[V1])
    _split_columns(first[1], bank, CELL, bands[H1], bands[D2])  # the finest diagonal is noise, and is overwritten
    second = _split_rows(bands[A2], bank, 1)
    _split_columns(second[0], bank, 1, bands[A2], bands[V2])
    _split_columns(second[1], bank, 1, bands[H2], bands[D2])
    return bands


def transform(grey: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """Two levels of the transform of a uint8 image of even width, as (BANDS, rows, columns) of cells.

    The cells at each end of a row are not exact. Filters of over five taps take OpenCV's slower way.
    """
    if bank.shape[1] == _TAPS:
        return _short_transform(grey, bank)

    def level(image: np.ndarray) -> list[np.ndarray]:
        pairs = ((across, down) for across in bank for down in bank)
        return [cv2.sepFilter2D(image, cv2.CV_32F, *pair, borderType=cv2.BORDER_REPLICATE) for pair in pairs]

    approximation, h1, v1, _ = (band[: len(grey) // CELL * CELL : CELL, ::CELL] for band in level(grey))
    return np.stack([h1, v1, *level(approximation)])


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


def encode(grey: np.ndarray, wavelet: str = DEFAULT_WAVELET) -> np.ndarray:
    """Each group's code, 0 to BINS - 1, at each cell: (len(GROUPS), rows, columns).

    A coefficient is negative, near zero or positive, measured against the contrast around it. So a code is the same
    in sun and shade. The codes of the last GROUP_REACH rows and columns mean nothing.
    """
    bands = transform(grey, filter_bank(wavelet))
    contrast = cv2.blur(_remove_brightness(bands, cv2.blur(bands[A2], _LIGHT_WINDOW)), _LIGHT_WINDOW)
    codes = np.empty((len(GROUPS), contrast.size), np.uint8)
    _quantise(bands, contrast, _CUTS, GROUPS, codes)
    return codes.reshape(len(GROUPS), *contrast.shape)
