"""Carry an expensive judge's verdicts on a few items to the rest, and choose which items to show it.

A Gaussian process with an RBF kernel on unit vectors. Time and memory are linear in the number of items.
"""

import numpy as np

from .kernels import kernel_matrix

GAMMA = 1.0
VARIANCE = 9.0
TREND = 8.0
"""The variance of a linear trend that only the items follow, so that the anchors can never rule a group out."""
NOISE = 1.5
EXPLORATION = 2.8
"""How many standard deviations from the threshold an item may be and still count as doubtful."""
ALIKE = 0.4
GROUP = 4
"""So many items, with cosines above ALIKE to one of them, are a group. Every group gets a read."""
_SAMPLE = 512


class Anchors:
    """Vectors whose verdicts are known for every question. Their kernel is factorised once."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors
        covariance = VARIANCE * kernel_matrix(vectors, vectors, "rbf", GAMMA) + NOISE * np.eye(len(vectors))
        self.whitening = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)


class Propagation:
    """`mean` is the expected verdict on each item."""

    def __init__(self, items: np.ndarray, anchors: Anchors, verdicts: np.ndarray, most_reads: int) -> None:
        self._items = items
        self._rank = len(verdicts)
        # The covariance is the prior's less factors.T @ factors, with one row for each anchor and each read.
        self._factors = np.empty((self._rank + most_reads, len(items)), np.float32)
        known = self._factors[: self._rank]
        known[:] = anchors.whitening @ (VARIANCE * kernel_matrix(anchors.vectors, items, "rbf", GAMMA))
        self.mean = verdicts.mean() + (anchors.whitening @ (verdicts - verdicts.mean())) @ known
        self._variance = VARIANCE + TREND - np.square(known).sum(axis=0)
        self._stride = 1 + len(items) // _SAMPLE
        sample = items[:: self._stride]
        self._alike = sample @ sample.T > ALIKE
        self._passed_over = np.ones(len(sample), bool)
        self._gains: dict[int, np.ndarray] = {}
        self._unread = np.ones(len(items), bool)

    def choose(self, count: int, threshold: float) -> list[int]:
        """The items most likely to be on the wrong side of `threshold`, and the centres of groups not yet read.

        They are unlike each other, because what a read will settle is known before its verdict.
        """
        chosen = []
        for turn in range(count):
            if turn % 2 and self.has_unread_group():
                item = int(self._group_sizes().argmax()) * self._stride
            else:
                doubt = EXPLORATION * np.sqrt(self._variance.clip(0)) - np.abs(self.mean - threshold)
                item = int(np.where(self._unread, doubt, -np.inf).argmax())
            self._reserve(item)
            chosen.append(item)
        return chosen

    def observe(self, item: int, verdict: float) -> None:
        """Give the verdicts in the order in which the items were chosen."""
        self.mean += self._gains.pop(item) * (verdict - self.mean[item])

    def has_unread_group(self) -> bool:
        return bool(self._group_sizes().max() >= GROUP)

    def _group_sizes(self) -> np.ndarray:
        return (self._alike & self._passed_over).sum(axis=1) * self._passed_over

    def _reserve(self, item: int) -> None:
        known, cosines = self._factors[: self._rank], self._items @ self._items[item]
        covariance = VARIANCE * np.exp(2 * GAMMA * (cosines - 1)) + TREND * cosines - known[:, item] @ known
        total = max(covariance[item], 0) + NOISE
        self._factors[self._rank] = covariance / np.sqrt(total)
        self._variance -= np.square(self._factors[self._rank])
        self._gains[item] = covariance / total
        self._rank += 1
        self._unread[item] = False
        self._passed_over &= cosines[:: self._stride] <= ALIKE
