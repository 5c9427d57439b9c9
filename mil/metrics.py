"""Measures of a ranking. Each takes 0/1 labels and scores, higher meaning more relevant.

Tied scores share their rank, so a ranker gains nothing from the order of its input.
"""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InvalidInputError


def _counts(relevant: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The hits and the items retrieved at each distinct score, from the highest down, after a leading zero."""
    labels, values = np.asarray(relevant, dtype=bool), np.asarray(scores, dtype=np.float64)
    if labels.ndim != 1 or labels.shape != values.shape or np.isnan(values).any():
        raise InvalidInputError(f"Got labels {labels.shape} and scores {values.shape}. Give one number for each label.")
    if not labels.any():
        raise InvalidInputError("Nothing is labelled relevant, so the ranking can't be measured.")
    order = np.argsort(-values, kind="stable")
    ends = np.flatnonzero(np.append(values[order][1:] != values[order][:-1], True))
    return np.append(0, np.cumsum(labels[order])[ends]), np.append(0, ends + 1)


def precision_recall_curve(relevant: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall at each distinct score."""
    hits, retrieved = _counts(relevant, scores)
    return hits[1:] / retrieved[1:], hits[1:] / hits[-1]


def roc_curve(relevant: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rate, from (0, 0) to (1, 1)."""
    hits, retrieved = _counts(relevant, scores)
    false = retrieved - hits
    if not false[-1]:
        raise InvalidInputError("Everything is labelled relevant, so there is no false positive rate. Add negatives.")
    return false / false[-1], hits / hits[-1]


def average_precision(relevant: ArrayLike, scores: ArrayLike) -> float:
    """The mean of the precision at each relevant item, not interpolated."""
    precision, recall = precision_recall_curve(relevant, scores)
    return float(precision @ np.diff(recall, prepend=0))


def roc_auc(relevant: ArrayLike, scores: ArrayLike) -> float:
    false, true = roc_curve(relevant, scores)
    return float(np.trapezoid(true, false))


def equal_error_rate(relevant: ArrayLike, scores: ArrayLike) -> float:
    """The error where the ROC curve, interpolated, has as many misses as false alarms."""
    false, true = roc_curve(relevant, scores)
    return float(np.interp(1, false + true, false))


def precision_at_recall(relevant: ArrayLike, scores: ArrayLike, recall: float) -> float:
    """The precision of the shortest head of the ranking that reaches `recall`."""
    precisions, recalls = precision_recall_curve(relevant, scores)
    return float(precisions[np.searchsorted(recalls, recall - 1e-12)])


def precision_at(relevant: ArrayLike, scores: ArrayLike, k: int) -> float:
    """The share of relevant items among the first `k`, or in the whole list if that is shorter."""
    hits, retrieved = _counts(relevant, scores)
    return float(np.interp(k, retrieved, hits) / min(k, retrieved[-1]))


def ndcg(relevant: ArrayLike, scores: ArrayLike) -> float:
    """Discounted cumulative gain over the whole list, as a share of the best possible."""
    hits, retrieved = _counts(relevant, scores)
    discounts = np.append(0, np.cumsum(1 / np.log2(np.arange(retrieved[-1]) + 2)))
    return float(np.diff(hits) / np.diff(retrieved) @ np.diff(discounts[retrieved]) / discounts[hits[-1]])
