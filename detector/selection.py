"""Selection metrics: which detections self-training should believe first. A lower cost is better."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from .photo import PATCH, Photo, Shape, TokenEncoder, crop, in_parallel
from .settings import Metric

_HIGH_PASS = np.array([[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]], np.float32) / 9
_TEMPLATE_SIDE = 19.6  # of the paper's 24 x 16 pixels
_CROP_SIDE = 4 * PATCH


class Instance(NamedTuple):
    """A box in a photo. A detection's has its score as a fifth value."""

    photo: Photo
    box: np.ndarray


Costs = Callable[[Sequence[Instance], Sequence[Instance]], np.ndarray]
"""From the candidates and the training set to each candidate's cost."""


def confidence_costs(candidates: Sequence[Instance], known: Sequence[Instance]) -> np.ndarray:
    return -np.array([part.box[4] for part in candidates])


def template(part: Instance, size: tuple[int, int]) -> np.ndarray:
    """The paper's preprocessing: normalise position and scale, high-pass, then zero mean and unit variance."""
    edges = cv2.filter2D(crop(part.photo.grey, part.box, size).astype(np.float32), -1, _HIGH_PASS).ravel()
    return (edges - edges.mean()) / (edges.std() + 1e-6)


def mse_costs(shape: Shape) -> Costs:
    """The least Mahalanobis distance to the training set, with a variance for each pixel."""
    width, height = np.maximum(shape.extent(_TEMPLATE_SIDE).round(), 3).astype(int).tolist()

    def costs(candidates: Sequence[Instance], known: Sequence[Instance]) -> np.ndarray:
        new, old = (np.array([template(part, (width, height)) for part in parts]) for parts in (candidates, known))
        variances = (len(old) * old.var(axis=0) + 4) / (len(old) + 4)  # a few labels say little about a variance
        return cdist(new, old, "seuclidean", V=variances).min(axis=1)

    return costs


def encoder_costs(encoder: TokenEncoder) -> Costs:
    """The least cosine distance between the encoder's vectors of the crops."""
    vectors: dict[tuple[Photo, bytes], np.ndarray] = {}

    def vector(part: Instance) -> np.ndarray:
        key = part.photo, part.box[:4].tobytes()
        if key not in vectors:
            vectors[key] = encoder.tokens(crop(part.photo.pixels, part.box, (_CROP_SIDE, _CROP_SIDE), 1.3)[None])[0][0]
        return vectors[key]

    def costs(candidates: Sequence[Instance], known: Sequence[Instance]) -> np.ndarray:
        return cdist(in_parallel(vector, candidates), in_parallel(vector, known), "cosine").min(axis=1)

    return costs


def costs_for(metric: Metric, shape: Shape, encoder: TokenEncoder) -> Costs:
    return {"confidence": confidence_costs, "mse": mse_costs(shape), "encoder": encoder_costs(encoder)}[metric]
