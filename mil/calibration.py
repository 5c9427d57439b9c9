"""From margins to probabilities."""

import numpy as np

CUT_DEPTH = 0.42
"""The cut's place, from the weaker positives (0) down to the stronger negatives (1)."""


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def held_out_cut(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Where to cut an SVM's margins, from those of examples that it was not fitted on.

    A category whose unseen positives all score high gets a high cut, which also stops look-alikes that training
    never met. A varied one gets a low cut. The strongest negatives, not the clutter, set the other end.
    """
    weak, strong = np.quantile(positives, 0.15), np.sort(negatives)[-1 - min(2, len(negatives) // 50)]
    return float(np.clip(weak - CUT_DEPTH * (weak - strong), -0.5, 0.25))


def ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> tuple[np.ndarray, float]:
    """The weights and bias of a linear least-squares fit."""
    centre, level = inputs.mean(axis=0), targets.mean()
    centred = (inputs - centre).astype(np.float64)
    if len(inputs) < inputs.shape[1]:
        weights = np.linalg.solve(centred @ centred.T + penalty * np.eye(len(inputs)), targets - level) @ centred
    else:
        weights = np.linalg.solve(centred.T @ centred + penalty * np.eye(inputs.shape[1]), (targets - level) @ centred)
    return weights.astype(np.float32), float(level - centre @ weights)
