"""The wavelet detector: a cascade of table sums, scanned over position and scale."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from .boxes import from_centres, suppress
from .photo import Photo, Shape, resize
from .wavelet import CELL, GROUP_REACH, encode

SCALE_STEP = 2 ** (1 / 4)
SIDE = 15
CTX = 0.6
SM = 0.85
SOFT = 0.1
SUP = 0.1


@dataclass(frozen=True)
class Window:
    """`rows` by `columns` cells, with the part's box in the middle and some context round it."""

    rows: int
    columns: int
    box_width: float
    box_height: float
    smallest: float  # the side of the smallest box scanned for, as a share of the photo's unit

    @classmethod
    def for_shape(cls, shape: Shape) -> "Window":
        smallest = SM * min(shape.smallest, 0.75 * shape.typical)
        side = float(np.clip(smallest * 250, SIDE, 28))  # large parts have a small pyramid, and can afford more detail
        width, height = shape.extent(side).tolist()
        rows, columns = (max(round((length + 2 * CTX * side) / CELL), GROUP_REACH + 2) for length in (height, width))
        return cls(rows, columns, width, height, max(smallest, side / 1000))

    @property
    def centre(self) -> np.ndarray:
        return np.array([self.columns, self.rows]) * CELL / 2


class Stage(NamedTuple):
    """Features are rows (group, row, column) in the window. A window goes on if its tables' sum reaches the threshold."""

    features: np.ndarray
    tables: np.ndarray
    threshold: float


class Level(NamedTuple):
    """One size of a photo. A window is named by its first cell's flat index."""

    codes: np.ndarray
    zoom: np.ndarray  # the level's pixels to one of the photo's, in x and y
    padding: np.ndarray

    def offsets(self, features: np.ndarray) -> np.ndarray:
        _, rows, columns = self.codes.shape
        return (features @ (rows * columns, columns, 1)).astype(np.uint64)

    def boxes(self, window: Window, starts: np.ndarray) -> np.ndarray:
        corners = np.column_stack(np.divmod(starts, self.codes.shape[2])[::-1]) * CELL - self.padding
        return from_centres((corners + window.centre) / self.zoom, (window.box_width, window.box_height) / self.zoom)


def pyramid(photo: Photo, window: Window, groups: np.ndarray, zoom: float = 1.0) -> Iterator[Level]:
    """Levels from the smallest part to one that fills the photo. They are padded, so a box may cross the edge."""
    scale = zoom * math.sqrt(window.box_width * window.box_height) / (window.smallest * photo.unit)
    padding = np.ceil(window.centre - 0.4 * np.array([window.box_width, window.box_height])).astype(int)
    x, y = padding.tolist()
    source = photo.grey
    while photo.width * scale >= 0.85 * window.box_width and photo.height * scale >= 0.85 * window.box_height:
        width, height = math.ceil(photo.width * scale), math.ceil(photo.height * scale)
        if width < 0.7 * source.shape[1]:  # halving the source is the quick way to keep aliasing down
            source = resize(source, width, height)
        padded = cv2.copyMakeBorder(resize(source, width, height), y, y, x, x, cv2.BORDER_REPLICATE)
        yield Level(encode(padded, groups), np.array([width / photo.width, height / photo.height]), padding)
        scale /= SCALE_STEP


@njit(cache=True, nogil=True)
def all_windows(rows: int, columns: int, window_rows: int, window_columns: int) -> np.ndarray:
    down, across = max(rows - window_rows + 1, 0), max(columns - window_columns + 1, 0)
    starts = np.empty((down, across), np.uint32)
    for row in range(down):
        for column in range(across):
            starts[row, column] = row * columns + column
    return starts.ravel()


@njit(cache=True, nogil=True, fastmath=True)
def _sums(codes: np.ndarray, offsets: np.ndarray, tables: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Four features a pass: their tables stay in the nearest cache, and the sums are touched less."""
    sums = np.zeros(len(starts), np.float32)
    for first in range(0, len(offsets), 4):
        a, b, c, d = (
            codes[offsets[first] :],
            codes[offsets[first + 1] :],
            codes[offsets[first + 2] :],
            codes[offsets[first + 3] :],
        )
        p, q, r, s = tables[first], tables[first + 1], tables[first + 2], tables[first + 3]
        for index in range(len(starts)):
            at = starts[index]
            sums[index] += p[a[at]] + q[b[at]] + r[c[at]] + s[d[at]]
    return sums


def stage_scores(level: Level, stage: Stage, starts: np.ndarray) -> np.ndarray:
    return _sums(level.codes.ravel(), level.offsets(stage.features), stage.tables, starts)


@dataclass(frozen=True)
class WaveletDetector:
    """The last stage gives the score: about 1 for a typical training part, and 0 for the hardest clutter."""

    window: Window
    groups: np.ndarray
    stages: Sequence[Stage]

    def detect(self, photo: Photo, zoom: float = 1.0) -> np.ndarray:
        found = [np.empty((0, 5))]
        for level in pyramid(photo, self.window, self.groups, zoom):
            starts = all_windows(*level.codes.shape[1:], self.window.rows, self.window.columns)
            scores = np.empty(0)
            for stage in self.stages:
                scores = stage_scores(level, stage, starts)
                passed = np.flatnonzero(scores >= stage.threshold)
                starts, scores = starts[passed], scores[passed]
            if len(starts):
                found.append(np.column_stack([level.boxes(self.window, starts), scores]))
        return suppress(np.vstack(found), softness=SOFT, support=SUP)
