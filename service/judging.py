"""Judge a list that has no model: `guided` by a few reads of the text model, or by `consensus` alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..mil.calibration import sigmoid
from ..mil.kernels import KernelFunction
from ..mil.propagation import Propagation
from ..mil.smil import Fit, Options, fit_smil
from .background import background
from .meaning import THRESHOLD, Meaning

Read = Callable[[Sequence[int]], np.ndarray]
"""The text model's logits for these images of the list."""

LOGIT_RANGE = (-13.0, 1.0)
"""Beyond these, a logit says nothing more about relevance."""
REJECTED = -1.5
"""An image with less evidence than this becomes a hard negative."""
SURE = 1.5
"""Above this much evidence, an image's appeal orders it."""
PEERS_WEIGHT = 3.0
APPEAL_OF_PEERS, APPEAL_OF_TEXT = 4.0, 1.0
ROUND = 4
"""Reads chosen together, in a list of 100. It does not depend on the machine, so neither does the ranking."""

_GUIDED = Options(C=100.0, rounds=3)


@dataclass(frozen=True, eq=False)
class Judgement:
    """`evidence` is the log odds that each image shows the query; `appeal` orders the images that surely do."""

    evidence: np.ndarray
    appeal: np.ndarray
    reads: int = 0

    def scores(self) -> np.ndarray:
        """Appeal only stretches the evidence above SURE, so it never moves an image across 0.5."""
        excess = (self.evidence - SURE).clip(0, 2.5)
        return sigmoid(np.minimum(self.evidence, SURE) + 2 * excess * sigmoid(self.appeal / 2))


def read_budget(images: int) -> int:
    """28 of 100, all of a short list, and a shrinking share of a long one."""
    return min(images, max(16, ROUND * round(0.7 * images**0.5)))


def read_and_spread(vectors: np.ndarray, meaning: Meaning, read: Read, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's logit as the reads of its neighbours suggest, and as it was read, or NaN."""
    verdicts = meaning.logits(background().glances).clip(*LOGIT_RANGE)
    budget = min(budget, len(vectors))
    belief = Propagation(vectors, background().anchors, verdicts, budget)
    logits = np.full(len(vectors), np.nan)
    step = budget if budget == len(vectors) else max(ROUND, budget // (8 * ROUND) * ROUND)
    for done in range(0, budget, step):
        chosen = belief.choose(min(step, budget - done), THRESHOLD)
        logits[chosen] = read(chosen)
        for image in chosen:
            if not np.isnan(logits[image]):
                belief.observe(image, np.clip(logits[image], *LOGIT_RANGE))
    return belief.mean, logits


def weigh(
    vectors: np.ndarray, meaning: Meaning, expected: np.ndarray, logits: np.ndarray, threshold: float = THRESHOLD
) -> Judgement:
    """Add to the text model's view what sMIL learns when that view sets its first weights."""
    was_read = ~np.isnan(logits)
    evidence = np.where(was_read, np.minimum(logits, LOGIT_RANGE[1]), expected) - threshold
    peers = np.full(len(vectors), 0.5)
    if (evidence > 0).sum() > 1:
        rejected = evidence < REJECTED
        negatives = np.concatenate([vectors[rejected], meaning.negatives()])
        fit = fit_smil(
            [vectors], negatives, _GUIDED, first_weights=[sigmoid(evidence - 0.5) * ~rejected], bag_shares=[1]
        )
        low, high = _levels(fit)
        peers = ((fit.peer_scores[0] - low) / (high - low)).clip(-0.5, 1.5)
    photos = vectors @ meaning.photo_appeal()
    appeal = APPEAL_OF_PEERS * (peers - 1) + APPEAL_OF_TEXT * (expected - threshold - 4) + photos
    return Judgement(evidence + PEERS_WEIGHT * (peers - 0.5), appeal, int(was_read.sum()))


def guided(vectors: np.ndarray, meaning: Meaning, read: Read, budget: int) -> Judgement:
    return weigh(vectors, meaning, *read_and_spread(vectors, meaning, read, budget))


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
    """An unguided fit's function, scaled to give log odds of being typical of the bags."""
    low, high = _levels(fit)
    slope = 8 / (high - low)
    function = fit.function
    bias = slope * (function.bias - (low + high) / 2)
    return KernelFunction(function.vectors, slope * function.coefficients, bias, function.kernel, function.gamma)


def consensus(vectors: np.ndarray, is_copy: np.ndarray) -> np.ndarray:
    """How typical each image is of the list, from 0 to 1. Copies of a picture have no vote."""
    distinct = vectors[~is_copy]
    fit = fit_smil([vectors], unlike([distinct], background().centres), first_weights=[~is_copy])
    return sigmoid(typicality(fit).decision(vectors).clip(-60, 60) / 2)


def _levels(fit: Fit) -> tuple[float, float]:
    """The usual score of a negative, and of a positive."""
    low = float(np.median(fit.negative_scores))
    high = float(np.mean([weights @ bag for weights, bag in zip(fit.weights, fit.peer_scores, strict=True)]))
    own = float(np.mean([weights @ bag for weights, bag in zip(fit.weights, fit.scores, strict=True)]))
    return low, low + max(high - low, (own - low) / 2, 1e-6)
