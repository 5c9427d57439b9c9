"""Carry an expensive judge's verdicts on a few items to the rest, and choose which items to show it.

A Gaussian process with an RBF kernel on unit vectors. Time and memory are linear in the number of items.
"""

import numpy as np

from .kernels import kernel_matrix

GAMMA = 1.0
VARIANCE = 9.0
NOISE = 1.5
EXPLORATION = 2.0
"""How many standard deviations from the threshold an item may be and still count as doubtful."""


class Anchors:
    """Vectors whose verdicts are known for every question. Their kernel is factorised once."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors
        covariance = VARIANCE * kernel_matrix(vectors, vectors, "rbf", GAMMA) + NOISE * np.eye(len(vectors))
        self.whitening = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)


class Propagation:
    """`mean` is the expected verdict on each item, and `asked` marks those that `choose` has given out."""

    def __init__(self, items: np.ndarray, anchors: Anchors, verdicts: np.ndarray, most_reads: int) -> None:
        self._items = items
        self._rank = len(verdicts)
        # The covariance is the prior's less factors.T @ factors, with one row for each anchor and each read.
        self._factors = np.empty((self._rank + most_reads, len(items)), np.float32)
        known = self._factors[: self._rank]
        known[:] = anchors.whitening @ (VARIANCE * kernel_matrix(anchors.vectors, items, "rbf", GAMMA))
        self.mean = verdicts.mean() + (anchors.whitening @ (verdicts - verdicts.mean())) @ known
        self._variance = VARIANCE - np.square(known).sum(axis=0)
        self._gains: dict[int, np.ndarray] = {}
        self.asked = np.zeros(len(items), bool)

    def doubt(self, threshold: float) -> np.ndarray:
        """Above zero for the unread items whose verdict may well be on the other side of `threshold`."""
        spread = np.sqrt(self._variance.clip(0) + NOISE)
        return np.where(self.asked, -np.inf, EXPLORATION * spread - np.abs(self.mean - threshold))

    def choose(self, count: int, threshold: float) -> list[int]:
        """The most doubtful items, unlike each other: what a read will settle is known before its verdict."""
        chosen = []
        for _ in range(count):
            item = int(self.doubt(threshold).argmax())
            known = self._factors[: self._rank]
            similarity = np.exp(2 * GAMMA * (self._items @ self._items[item] - 1))
            covariance = VARIANCE * similarity - known[:, item] @ known
            total = max(covariance[item], 0) + NOISE
            self._factors[self._rank] = covariance / np.sqrt(total)
            self._variance -= np.square(self._factors[self._rank])
            self._gains[item] = covariance / total
            self._rank += 1
            self.asked[item] = True
            chosen.append(item)
        return chosen

    def observe(self, item: int, verdict: float) -> None:
        """Give the verdicts in the order in which the items were chosen."""
        self.mean += self._gains.pop(item) * (verdict - self.mean[item])
