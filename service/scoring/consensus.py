"""What a list or a crawl has in common, with no text: sMIL with refinement against general pictures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...mil.kernels import KernelFunction
from ...mil.smil import Fit, fit_smil
from .background import background

SPAN = 8.0
"""The log odds between a usual negative and a usual positive."""


def consensus(vectors: np.ndarray, is_copy: np.ndarray) -> np.ndarray:
    """Log odds that each image is typical of the list. Copies of a picture have no vote."""
    fit = fit_smil([vectors], unlike([vectors[~is_copy]], background().centres), first_weights=[~is_copy])
    return typicality(fit).decision(vectors).clip(-60, 60) / 2


def unlike(bags: Sequence[np.ndarray], negatives: np.ndarray) -> np.ndarray:
    """Without text, a negative counts as matching if it is as close to the bags as their own closest images are."""
    images = np.concatenate(bags)
    sample = images[:: 1 + len(images) // 500]
    if len(sample) < 10:
        return negatives

    def closeness(vectors: np.ndarray, skip: int) -> np.ndarray:
        return np.sort(vectors @ sample.T, axis=1)[:, -5 - skip : len(sample) - skip].mean(axis=1)

    distance = -closeness(negatives, 0)
    return negatives[distance >= min(-np.quantile(closeness(sample, 1), 0.8), np.quantile(distance, 0.1))]


def typicality(fit: Fit) -> KernelFunction:
    """The fit's function, scaled to give log odds of being typical of the bags."""
    low = float(np.median(fit.negative_scores))
    of_peers, own = (
        float(np.mean([weights @ bag for weights, bag in zip(fit.weights, scores, strict=True)]))
        for scores in (fit.peer_scores, fit.scores)
    )
    span = max(of_peers - low, (own - low) / 2, 1e-6)
    function, slope = fit.function, SPAN / span
    return replace(function, coefficients=slope * function.coefficients, bias=slope * (function.bias - low - span / 2))
