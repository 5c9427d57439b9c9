"""Naive Bayes tables, adjusted by boosting. Codes are uint8 (n_features, n_samples); tables are (n_features, BINS).

A sample's score is the sum of its codes' entries. Boosting lowers the exponential loss
`mean(exp(-score of positives)) + mean(exp(score of negatives))` by adding into the same tables.
"""

import numpy as np
from numba import njit

from .wavelet import BINS

_PRIOR = 1 / BINS  # added to every bin's share, so that rare codes say little
_NEGLIGIBLE = 0.1  # a sample that weighs under this share of the mean is left out of a round's histograms
_DAMPING = 0.7


@njit(cache=True, nogil=True, fastmath=True)
def score(tables: np.ndarray, codes: np.ndarray) -> np.ndarray:
    scores = np.zeros(codes.shape[1], np.float32)
    whole = len(tables) // 4 * 4
    for first in range(0, whole, 4):  # four features a pass are twice as fast
        p, q, r, s = tables[first], tables[first + 1], tables[first + 2], tables[first + 3]
        a, b, c, d = codes[first], codes[first + 1], codes[first + 2], codes[first + 3]
        for sample in range(len(scores)):
            scores[sample] += p[a[sample]] + q[b[sample]] + r[c[sample]] + s[d[sample]]
    for feature in range(whole, len(tables)):
        scores += tables[feature][codes[feature]]
    return scores


@njit(cache=True, nogil=True)
def _histograms(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(weights > _NEGLIGIBLE * weights.mean()).astype(np.uint32)
    shares = (weights[used] / weights[used].sum()).astype(np.float32)
    counts = np.zeros((len(codes) + 3, BINS), np.float32)
    last = len(codes) - 1
    for first in range(0, len(codes), 4):
        p, q, r, s = counts[first], counts[first + 1], counts[first + 2], counts[first + 3]
        a, b, c, d = codes[first], codes[min(first + 1, last)], codes[min(first + 2, last)], codes[min(first + 3, last)]
        for index in range(len(used)):
            sample, share = used[index], shares[index]
            p[a[sample]] += share
            q[b[sample]] += share
            r[c[sample]] += share
            s[d[sample]] += share
    return counts[: len(codes)]


def _log_ratios(part: np.ndarray, clutter: np.ndarray) -> np.ndarray:
    return 0.5 * np.log((part + np.float32(_PRIOR)) / (clutter + np.float32(_PRIOR)))


def _weights(margins: np.ndarray) -> np.ndarray:
    """The loss's weights, capped so that one wrong label can't take over."""
    weights = np.exp(margins.min() - margins)
    return np.minimum(weights, np.quantile(weights, 0.995))


def held_out_loss(positives: np.ndarray, folds: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Each feature's loss on one half of the positives (`folds` is boolean) with a table from the other half."""
    clutter = _histograms(negatives, np.ones(negatives.shape[1], np.float32))
    halves = [_histograms(positives, half.astype(np.float32)) for half in (folds, ~folds)]
    loss = np.zeros(len(positives))
    for fitted, held_out in (halves, halves[::-1]):
        table = _log_ratios(fitted, clutter)
        loss += np.sqrt((held_out * np.exp(-table)).sum(axis=1) * (clutter * np.exp(table)).sum(axis=1))
    return loss / 2


def boost(positives: np.ndarray, negatives: np.ndarray, rounds: int) -> np.ndarray:
    """The first round is naive Bayes. Each later one is naive Bayes on reweighted samples, added with a line search."""
    tables = np.zeros((len(positives), BINS), np.float32)
    part, clutter = np.zeros(positives.shape[1], np.float32), np.zeros(negatives.shape[1], np.float32)
    for _ in range(rounds):
        part_weights, clutter_weights = _weights(part), _weights(-clutter)
        update = _log_ratios(_histograms(positives, part_weights), _histograms(negatives, clutter_weights))
        part_gain, clutter_gain = score(update, positives), score(update, negatives)
        step = _newton_step(part_gain, part_weights, clutter_gain, clutter_weights)
        tables += step * update
        part += step * part_gain
        clutter += step * clutter_gain
    return tables


def _newton_step(part: np.ndarray, part_weights: np.ndarray, clutter: np.ndarray, clutter_weights: np.ndarray) -> float:
    """A damped step on the loss's logarithm: the gap between the classes' means over the sum of their variances."""
    gap, variance = 0.0, 1e-6
    for gains, weights in ((part, part_weights), (-clutter, clutter_weights)):
        mean = np.average(gains, weights=weights)
        gap += mean
        variance += np.average((gains - mean) ** 2, weights=weights)
    return float(_DAMPING * gap / variance)


def select(positives: np.ndarray, negatives: np.ndarray, count: int) -> np.ndarray:
    """Features that complement each other, chosen greedily as in confidence-rated AdaBoost."""
    chosen: list[int] = []
    per_round = count // 8
    part, clutter = np.zeros(positives.shape[1], np.float32), np.zeros(negatives.shape[1], np.float32)
    while len(chosen) < min(count, len(positives)):
        shares = _histograms(positives, _weights(part)), _histograms(negatives, _weights(-clutter))
        loss = np.sqrt((shares[0] + _PRIOR) * (shares[1] + _PRIOR)).sum(axis=1)
        loss[chosen] = np.inf
        best = np.argsort(loss)[:per_round]
        tables = _log_ratios(shares[0][best], shares[1][best]) / np.float32(per_round**0.5)
        part += score(tables, positives[best])
        clutter += score(tables, negatives[best])
        chosen += best.tolist()
    return np.array(chosen)
