"""Crops and mirror images of one picture: vectors propose them, key points align them, and pixels confirm them."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import cv2
import msgspec
import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from ....mil.kernels import row_blocks
from ....progress import Progress, silent

SIDE = 256
"""Key points are found with the longer side at this length."""
POINTS = 500
MISSES, MOST_NEIGHBOURS = 4, 64
"""A picture is held against its nearest ones, until this many have turned out to be other pictures."""
NEAR = 0.4
"""Pictures with a lower cosine are not compared."""
FEWEST_MATCHES = 6
AGREEMENT = 0.8
"""How well the edges of the shared part must agree."""
OVERLAP = 0.3
"""The least share of the closer view that the other must show."""

_THUMBNAIL = 64


class Sketch(msgspec.Struct, frozen=True):
    """A grey square thumbnail, and ORB's points and descriptors: of the picture, and then of its mirror image."""

    size: tuple[int, int]
    thumbnail: bytes
    points: list[bytes]
    descriptors: list[bytes]


def sketch(picture: Image.Image) -> Sketch:
    width, height = (max(1, round(side * SIDE / max(picture.size))) for side in picture.size)
    grey = picture.convert("L").resize((width, height), Image.Resampling.BICUBIC)
    orb = cv2.ORB.create(POINTS, nlevels=6, edgeThreshold=16, fastThreshold=10)
    views = (grey, grey.transpose(Image.Transpose.FLIP_LEFT_RIGHT)) if min(width, height) > 32 else ()
    found = [orb.detectAndCompute(np.asarray(view), None) for view in views]  # pyright: ignore
    return Sketch(
        (width, height),
        grey.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BILINEAR).tobytes(),
        [np.array([point.pt for point in points], np.float16).tobytes() for points, _ in found] or [b"", b""],
        [b"" if rows is None else rows.tobytes() for _, rows in found] or [b"", b""],
    )


def families(vectors: np.ndarray, read: Callable[[int], Sketch], progress: Progress = silent) -> list[int]:
    """For each row, the first row of the pictures that share a part with it, directly or through others."""
    joined, read = DisjointSet(range(len(vectors))), lru_cache(256)(read)
    strangers = set[tuple[int, int]]()
    for row, neighbours in _neighbours(vectors):
        progress("Comparing", row, len(vectors))
        misses = 0
        for other in neighbours:
            if joined.connected(row, other) or ((other, row) not in strangers and are_kin(read(row), read(other))):
                joined.merge(row, other)
                continue
            strangers.add((row, other))
            if (misses := misses + 1) == MISSES:
                break
    progress("Comparing", len(vectors), len(vectors))
    firsts: dict[int, int] = {}
    return [firsts.setdefault(joined[row], row) for row in range(len(vectors))]


def are_kin(first: Sketch, second: Sketch) -> bool:
    for view in (0, 1):
        one, other = _thumbnail(first), _thumbnail(second)[:, :: -1 if view else 1].copy()
        if _agreement(one, other) >= AGREEMENT:
            return True
        if (transform := _alignment(first, second, view)) is None:
            continue
        if np.linalg.det(transform) < 1:  # compare in the frame of the one that shows more
            one, other, transform = other, one, np.linalg.inv(transform)
        zoom = np.linalg.det(transform)
        softened = cv2.GaussianBlur(other, (0, 0), 0.01 + 0.5 * math.sqrt(zoom - 1))
        warped = cv2.warpAffine(softened, np.linalg.inv(transform)[:2], one.shape, borderValue=np.nan)
        if np.isfinite(warped).mean() * zoom >= OVERLAP and _agreement(one, warped) >= AGREEMENT:
            return True
    return False


def _neighbours(vectors: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    for block in row_blocks(len(vectors), len(vectors)):
        for row, cosines in enumerate(vectors[block] @ vectors.T, block.start):
            near = np.flatnonzero(cosines >= NEAR)
            yield row, near[np.argsort(-cosines[near], kind="stable")[:MOST_NEIGHBOURS]].tolist()


def _alignment(first: Sketch, second: Sketch, view: int) -> np.ndarray | None:
    """From the first's thumbnail to that of this view of the second, as a 3 x 3 matrix."""
    (points, rows), (other_points, other_rows) = _key_points(first, 0), _key_points(second, view)
    if min(len(rows), len(other_rows)) < FEWEST_MATCHES:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(rows, other_rows, k=2)
    matches = np.array(
        [(best.queryIdx, best.trainIdx) for best, rival in pairs if best.distance < 0.8 * rival.distance]
    )
    if len(matches) < FEWEST_MATCHES:
        return None
    transform, inliers = cv2.estimateAffinePartial2D(points[matches[:, 0]], other_points[matches[:, 1]], maxIters=300)
    if transform is None or inliers.sum() < FEWEST_MATCHES or not 1 / 25 < np.linalg.det(transform[:, :2]) < 25:
        return None
    return _to_thumbnail(second) @ np.vstack([transform, [0, 0, 1]]) @ np.linalg.inv(_to_thumbnail(first))


def _key_points(one: Sketch, view: int) -> tuple[np.ndarray, np.ndarray]:
    points = np.frombuffer(one.points[view], np.float16).reshape(-1, 2).astype(np.float32)
    return points, np.frombuffer(one.descriptors[view], np.uint8).reshape(-1, 32)


def _to_thumbnail(one: Sketch) -> np.ndarray:
    across, down = (_THUMBNAIL / side for side in one.size)
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def _thumbnail(one: Sketch) -> np.ndarray:
    return np.frombuffer(one.thumbnail, np.uint8).reshape(_THUMBNAIL, _THUMBNAIL).astype(np.float32)


def _agreement(one: np.ndarray, other: np.ndarray) -> float:
    """The cosine of their edges, where neither is NaN. By their brightness, all things on white would agree."""
    edges = np.array([np.append(np.diff(grey, axis=0), np.diff(grey, axis=1)) for grey in (one, other)])
    first, second = edges[:, np.isfinite(edges).all(axis=0)]
    return float(first @ second / max(1, np.linalg.norm(first) * np.linalg.norm(second)))
