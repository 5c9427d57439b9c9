"""Geometry of boxes. A box is a row (x, y, width, height); a detection has its score as a fifth column."""

import numpy as np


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


def hits(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Whether a box is centred within a third of a true box's width, and as wide within a factor of 1.5."""
    distance = np.linalg.norm(centres(found)[:, None] - centres(truth), axis=2)
    ratio = found[:, 2, None] / truth[:, 2]
    return (distance <= truth[:, 2] / 3) & (ratio <= 1.5) & (ratio >= 1 / 1.5)


def centred_in(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Whether each box has its centre in any of the regions."""
    offsets = np.abs(centres(boxes)[:, None] - centres(regions))
    return (offsets <= regions[:, 2:4] / 2).all(axis=2).any(axis=1)


def suppress(detections: np.ndarray, softness: float, support: float = 0.0, limit: int = 20) -> np.ndarray:
    """Non-maximum suppression, best first.

    Each survivor's box is the mean of the boxes that agree with it, which places it between the scan's steps.
    A box that scores `softness` less than the survivor weighs 1/e as much. With `support`, the survivor gains that
    many times the logarithm of the total weight.
    """
    left = detections[np.argsort(-detections[:, 4], kind="stable")]
    areas = left[:, 2] * left[:, 3]
    kept = []
    while len(left) and len(kept) < limit:
        shared = intersections(left[:1], left)[0]
        overlap = shared / (areas[0] + areas - shared)
        weights = np.exp((left[:, 4] - left[0, 4]) / softness) * (overlap > 0.45)
        kept.append([*(weights @ left[:, :4] / weights.sum()), left[0, 4] + support * np.log(weights.sum())])
        apart = (overlap < 0.25) & (shared < 0.6 * np.minimum(areas[0], areas))
        left, areas = left[apart], areas[apart]
    return np.array(kept).reshape(-1, 5)
