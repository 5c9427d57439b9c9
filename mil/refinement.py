"""New weights for the instances of each bag, from their scores, and the measure that says when to stop."""

from collections.abc import Sequence

import numpy as np


def normalise(weights: np.ndarray, spans: Sequence[slice]) -> np.ndarray:
    """Scale each bag's weights to sum to one."""
    return weights / per_bag(np.add, weights, spans)


def per_bag(reduction: np.ufunc, values: np.ndarray, spans: Sequence[slice]) -> np.ndarray:
    """For each instance, the reduction of `values` over its bag."""
    starts = [span.start for span in spans]
    return np.repeat(reduction.reduceat(values, starts), np.diff(starts, append=len(values)))


def refine(first: np.ndarray, scores: np.ndarray, spans: Sequence[slice], temperature: float) -> np.ndarray:
    """`first * exp((y - y_max) / sigma²)` in each bag, where sigma² is `temperature` times the spread of the scores.

    Every round starts from the first weights, so the rounds can't compound onto one picture.
    """
    spread = scores.std()
    if spread <= 1e-9 * np.abs(scores).max():
        return first
    exponents = (scores - per_bag(np.maximum, scores, spans)) / (temperature * spread)
    return normalise(first * np.exp(exponents.clip(-50)), spans)


def coverage(first: np.ndarray, scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """How much of the bags outscores the hardest twentieth of the negatives: a partial area under the ROC curve.

    It needs no labels. Junk looks like the negatives and adds little, so it falls when a model loses a kind of picture
    that stood out before.
    """
    hardest = np.sort(negative_scores)[-max(1, len(negative_scores) // 20) :]
    return float(np.average(np.searchsorted(hardest, scores), weights=first)) / len(hardest)
