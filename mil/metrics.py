"""Measures of a ranking. Each takes 0/1 labels and scores, higher meaning more relevant.

Tied scores share their rank, so a ranker gains nothing from the order of its input.
"""

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from ..errors import InvalidInputError


def _ranking(relevant: ArrayLike, scores: ArrayLike, needs_negatives: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Labels, and ranks from 0 for the lowest score, since scikit-learn takes no infinite scores."""
    labels, values = np.asarray(relevant, dtype=bool), np.asarray(scores, dtype=np.float64)
    if labels.ndim != 1 or labels.shape != values.shape or np.isnan(values).any():
        raise InvalidInputError(f"Got labels {labels.shape} and scores {values.shape}. Give one number for each label.")
    if not labels.any():
        raise InvalidInputError("Nothing is labelled relevant, so the ranking can't be measured.")
    if needs_negatives and labels.all():
        raise InvalidInputError("Everything is labelled relevant, so there is no false positive rate. Add negatives.")
    return labels, np.unique(values, return_inverse=True)[1]


def precision_recall_curve(relevant: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall at each distinct score, from the highest down."""
    precision, recall, _ = metrics.precision_recall_curve(*_ranking(relevant, scores))
    return precision[-2::-1], recall[-2::-1]


def roc_curve(relevant: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rate, from (0, 0) to (1, 1)."""
    false, true, _ = metrics.roc_curve(*_ranking(relevant, scores, needs_negatives=True), drop_intermediate=False)
    return false, true


def average_precision(relevant: ArrayLike, scores: ArrayLike) -> float:
    """The mean of the precision at each relevant item, not interpolated."""
    return float(metrics.average_precision_score(*_ranking(relevant, scores)))


def roc_auc(relevant: ArrayLike, scores: ArrayLike) -> float:
    return float(metrics.auc(*roc_curve(relevant, scores)))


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
    labels, ranks = _ranking(relevant, scores)
    shared_among_ties = np.bincount(ranks, labels) / np.bincount(ranks)
    return float(shared_among_ties[np.sort(ranks)[::-1][:k]].mean())


def ndcg(relevant: ArrayLike, scores: ArrayLike) -> float:
    """Discounted cumulative gain over the whole list, as a share of the best possible."""
    labels, ranks = _ranking(relevant, scores)
    return 1.0 if labels.all() else float(metrics.ndcg_score([labels], [ranks]))  # it refuses a list of one
