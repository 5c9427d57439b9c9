"""Geometry of boxes. A box is a row (x, y, width, height); a detection has its score as a fifth column."""

import numpy as np
from numba import njit

MAX_DETECTIONS = 100  # in one image


def as_boxes(rows: object) -> np.ndarray:
    return np.asarray(rows, np.float64).reshape(-1, 4)


def centres(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, :2] + boxes[:, 2:4] / 2


def from_centres(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.hstack([points - sizes / 2, np.broadcast_to(sizes, points.shape)])


def sides(boxes: np.ndarray) -> np.ndarray:
    """The side of the square with each box's area."""
    return np.sqrt(boxes[:, 2] * boxes[:, 3])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Shared areas, (len(first), len(second))."""
    shared = np.ones((len(first), len(second)))
    for axis in (0, 1):
        ends = np.minimum.outer(first[:, axis] + first[:, axis + 2], second[:, axis] + second[:, axis + 2])
        shared *= np.maximum(ends - np.maximum.outer(first[:, axis], second[:, axis]), 0)
    return shared


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, (len(first), len(second))."""
    shared = intersections(first, second)
    return shared / (np.add.outer(sides(first) ** 2, sides(second) ** 2) - shared)


def nested(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The share of the smaller box that lies in the other, (len(first), len(second))."""
    return intersections(first, second) / np.minimum.outer(sides(first), sides(second)) ** 2


def half_overlaps(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Whether a box's overlap with a true one is 0.5 or more, as Pascal VOC and COCO ask."""
    return overlaps(found, truth) >= 0.5


def hits(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Whether a box is centred within a third of a true box's width, and as wide within a factor of 1.5."""
    distance = np.linalg.norm(centres(found)[:, None] - centres(truth), axis=2)
    ratio = found[:, 2, None] / truth[:, 2]
    return (distance <= truth[:, 2] / 3) & (ratio <= 1.5) & (ratio >= 1 / 1.5)


def centred_in(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Whether each box has its centre in any of the regions."""
    offsets = np.abs(centres(boxes)[:, None] - centres(regions))
    return np.asarray(offsets <= regions[:, 2:4] / 2).all(axis=2).sum(axis=1) > 0


def suppress(detections: np.ndarray, softness: float, support: float = 0.0) -> np.ndarray:
    """Non-maximum suppression, best first.

    Each survivor's box is the mean of the boxes that agree with it, which places it between the scan's steps. A box
    that scores `softness` less than the survivor weighs 1/e as much, and the survivor's score gains `support` times
    the logarithm of the total weight.
    """
    kept = _suppress(detections[np.argsort(-detections[:, 4], kind="stable")], softness, support)
    return kept[np.argsort(-kept[:, 4], kind="stable")]


@njit(cache=True, nogil=True)
def _suppress(ranked: np.ndarray, softness: float, support: float) -> np.ndarray:
    kept, count = np.zeros((MAX_DETECTIONS, 5)), 0
    alive = np.ones(len(ranked), np.bool_)
    for best in range(len(ranked)):
        if not alive[best] or count == MAX_DETECTIONS:
            continue
        x, y, width, height, score = ranked[best]
        total = 0.0
        for other in range(best, len(ranked)):
            box = ranked[other]
            across = min(x + width, box[0] + box[2]) - max(x, box[0])
            down = min(y + height, box[1] + box[3]) - max(y, box[1])
            if alive[other] and across > 0 and down > 0:
                overlap = across * down / (width * height + box[2] * box[3] - across * down)
                alive[other] = overlap < 0.25 and across * down < 0.6 * min(width * height, box[2] * box[3])
                if overlap > 0.45:
                    weight = np.exp((box[4] - score) / softness)
                    total += weight
                    for column in range(4):
                        kept[count, column] += weight * box[column]
        kept[count] /= total
        kept[count, 4] = score + support * np.log(total)
        count += 1
    return kept[:count]
