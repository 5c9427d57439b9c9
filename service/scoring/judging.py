"""Judge a list that has no model: `guided` by a few reads of the text model, or by `consensus` alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...mil.calibration import ridge, sigmoid
from ...mil.kernels import KernelFunction
from ...mil.propagation import Propagation
from ...mil.smil import Fit, Options, fit_smil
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
PEERS_ON_READ, PEERS_ON_UNREAD = 3.0, 6.0
CROWDED = 0.4
"""With this share of a list relevant, the order among those is what matters: all reads are used, in long rounds."""
APPEAL_OF_PEERS, APPEAL_OF_TEXT = 4.0, 2.0
NARROW = 1.0
"""A logit this close to the threshold could have gone either way."""
ROUND = 4
"""Reads chosen together, in a list of 100. It does not depend on the machine, so neither does the ranking."""

_GUIDED = Options(C=100.0, rounds=3)


@dataclass(frozen=True, eq=False)
class Judgement:
    """`evidence` is the log odds that each image shows the query; `appeal` orders the images that surely do."""

    evidence: np.ndarray
    appeal: np.ndarray
    reads: int = 0
    ramp: float = 1.0
    """How much more evidence than SURE it takes for appeal alone to count."""

    def scores(self) -> np.ndarray:
        """Appeal only stretches the evidence above SURE, so it never moves an image across 0.5."""
        sureness = ((self.evidence - SURE) / self.ramp).clip(0, 1)
        return sigmoid(np.minimum(self.evidence, SURE) + 5 * sureness * sigmoid(self.appeal / 2))


class Budget(NamedTuple):
    least: int
    most: int


def read_budget(images: int) -> Budget:
    """16 to 44 of 100, all of a short list, and a shrinking share of a long one."""
    least, most = (min(images, max(16, ROUND * round(share * images**0.5))) for share in (0.4, 1.1))
    return Budget(least, most)


def read_and_spread(vectors: np.ndarray, meaning: Meaning, read: Read, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """Each image's logit as the reads of its neighbours suggest, and as it was read, or NaN.

    Reading stops after a round that went as expected, once every group of alike images has had a read.
    """
    least, most = (min(reads, len(vectors)) for reads in budget)
    belief = Propagation(vectors, background().anchors, meaning.logits(background().glances).clip(*LOGIT_RANGE), most)
    logits = np.full(len(vectors), np.nan)
    step = most if least == len(vectors) else ROUND * max(1, most // (8 * ROUND))
    done = 0
    while done < most:
        is_crowded = done >= 2 * step and (belief.mean > THRESHOLD).mean() >= CROWDED
        chosen = belief.choose(min(2 * step if is_crowded else step, most - done), THRESHOLD)
        done += len(chosen)
        expected = belief.mean[chosen] - THRESHOLD
        logits[chosen] = read(chosen)
        for image in chosen:
            if not np.isnan(logits[image]):
                belief.observe(image, np.clip(logits[image], *LOGIT_RANGE))
        found = logits[chosen] - THRESHOLD
        surprises = ((found > -NARROW) & (expected < NARROW)) | ((found < 0) & (expected > 0))
        is_settled = not surprises.any() and not belief.has_unread_group()
        if done >= least and is_settled and (belief.mean > THRESHOLD).mean() < CROWDED:
            break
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
    appeal = APPEAL_OF_PEERS * (peers - 1) + vectors @ meaning.photo_appeal()
    fitting = was_read & (evidence > -NARROW)
    if fitting.sum() > 1:  # how well the words fit, among the images that they do fit
        weights, bias = ridge(vectors[fitting], evidence[fitting] - evidence[fitting].mean(), 0.3)
        appeal += APPEAL_OF_TEXT * (vectors @ weights + bias)
    evidence += np.where(was_read, PEERS_ON_READ, PEERS_ON_UNREAD) * (peers - 0.5)
    return Judgement(evidence, appeal, int(was_read.sum()))


def guided(vectors: np.ndarray, meaning: Meaning, read: Read, budget: Budget) -> Judgement:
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
