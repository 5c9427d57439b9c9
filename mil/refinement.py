"""New weights for the instances of each bag, from their scores, and the measure that says when to stop."""

import math
from collections.abc import Sequence

import numpy as np

from .gram import Gram

WITNESS_BAGS, WITNESS_SIZE = 8, 256
"""Agreement is measured against this many bags at most, and this many instances of each and of the negatives."""
CAUTION = 1.5
"""With no first weights to hold them, rounds run at this multiple of the temperature."""
RICH = 0.4
"""With more coverage than this, bags hold far more than the one true positive that the programme assumes."""
SOFTEST = 1 / 30
"""Bags with no junk end at the strength of the single-instance SVM, which is the right model for them."""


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


def agreement(gram: Gram) -> np.ndarray:
    """For each instance, how much nearer every other bag comes to it than as many negatives would.

    The category is in every bag, and a kind of junk only in some. Scores alone can't tell them apart while both are
    about as frequent. Nearness is minus the squared distance, less the instance's own norm, which cancels.
    """
    norms = gram.positive_norms()
    if gram.n_bags == 1:
        return np.zeros(len(norms))
    sample = slice(None, None, math.ceil(len(gram.negatives) / WITNESS_SIZE))
    to_negatives = np.sort(2 * gram.negative_products(sample) - gram.diagonal()[gram.n_bags :][sample], axis=1)
    worst = np.full(len(norms), np.inf)
    for span in gram.spans[:: math.ceil(gram.n_bags / WITNESS_BAGS)]:
        size = min(span.stop - span.start, WITNESS_SIZE)
        columns = slice(span.start, span.start + size)
        by_chance = to_negatives[:, to_negatives.shape[1] * size // (size + 1)]
        lead = (2 * gram.positive_products(columns) - norms[columns]).max(axis=1) - by_chance
        lead[span] = np.inf
        worst = np.minimum(worst, lead)
    return worst


def blend(scores: np.ndarray, agreed: np.ndarray) -> np.ndarray:
    """Their sum, with the agreement at twice the spread of the scores."""
    spread = agreed.std()
    return scores + agreed * (2 * scores.std() / spread) if spread > 1e-6 * np.abs(agreed).max() else scores


def softening(coverage: float) -> float:
    """The share of the strength that bags of this coverage need.

    A hard margin digs a sparse category out of junk. On rich bags it only bends the function around the few negatives
    that resemble the category, and loses the category's pictures near those.
    """
    return float(np.clip(((1 - coverage) / (1 - RICH)) ** 2, SOFTEST, 1))
