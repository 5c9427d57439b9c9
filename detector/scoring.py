"""How good a set of detections is: average precision, the area under the ROC curve, and the best threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .boxes import centred_in, centres, hits

HIT, FALSE, IGNORED = 1, 0, -1


def judge(detections: np.ndarray, truth: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """HIT, FALSE or IGNORED for each of one image's detections. Matching is greedy by score; a second hit is false."""
    verdicts = np.where(centred_in(detections, ignored), IGNORED, FALSE)
    matches = hits(detections, truth)
    free = np.ones(len(truth), bool)
    for index in np.argsort(-detections[:, 4], kind="stable"):
        candidates = np.flatnonzero(matches[index] & free)
        if len(candidates):
            distances = np.linalg.norm(centres(truth[candidates]) - centres(detections[[index]]), axis=1)
            free[candidates[distances.argmin()]] = False
            verdicts[index] = HIT
        elif matches[index].any():
            verdicts[index] = FALSE
    return verdicts


@dataclass(frozen=True)
class Curve:
    """The detections of several images, best first, and which of them are right."""

    scores: np.ndarray
    right: np.ndarray
    n_parts: int
    n_images: int

    @classmethod
    def of(cls, images: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> "Curve":
        """From each image's detections, true boxes and ignored regions."""
        verdicts = np.concatenate([judge(*image) for image in images])
        scores = np.concatenate([detections[:, 4] for detections, _, _ in images])[verdicts != IGNORED]
        right = verdicts[verdicts != IGNORED] == HIT
        order = np.lexsort((right, -scores))  # a tie counts against the detector
        return cls(scores[order], right[order], sum(len(truth) for _, truth, _ in images), len(images))

    @property
    def recall(self) -> np.ndarray:
        return np.cumsum(self.right) / max(self.n_parts, 1)

    @property
    def precision(self) -> np.ndarray:
        return np.cumsum(self.right) / np.arange(1, len(self.right) + 1)

    @property
    def average_precision(self) -> float:
        """Not interpolated."""
        return float(self.precision[self.right].sum() / max(self.n_parts, 1))

    @property
    def auc(self) -> float:
        """The mean recall over 0 to 1 false detections an image."""
        false_before = np.cumsum(~self.right)[self.right]
        return float(np.maximum(1 - false_before / self.n_images, 0).sum() / max(self.n_parts, 1))

    def at(self, threshold: float) -> tuple[float, float]:
        """Precision and recall of the detections that reach the threshold."""
        taken = self.right[self.scores >= threshold]
        return float(taken.sum() / max(len(taken), 1)), float(taken.sum() / max(self.n_parts, 1))

    def best_threshold(self) -> float:
        """The cut with the highest F1, midway between the scores on its two sides."""
        last = int(np.argmax(np.cumsum(self.right) / (np.arange(1, len(self.right) + 1) + self.n_parts)))
        return float(np.append(self.scores, 0)[last : last + 2].mean())
