"""Marks correct log odds: a Gaussian process classifier whose prior is the judgement without them.

A mark that surprises moves the images like it. One alone moves them little, and several that agree move a whole group.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...mil.calibration import sigmoid
from ...mil.kernels import row_blocks
from .background import centred, unit

MOST_ODDS = 7.0
"""Log odds are squeezed into this range first, so that marks can overturn any."""
MARGIN = 2.0
"""A mark pulls until its own image is about this far on its side."""
BROAD, NARROW = 6.0, 4.0
"""The most that one mark moves the log odds of its kind of picture, and the more for one much like it."""
ALIKE = (0.8, 0.95)
"""Cosines over which the mark takes the place of all other evidence."""
SAME = 0.98
"""Above this cosine an image is the marked one, whatever other marks are near."""
_STEPS = 30


class Mark(NamedTuple):
    """`vector` is in the model's features. `whole` is the text model's vector and `text` its log odds, if it looked."""

    is_right: bool
    vector: np.ndarray
    whole: np.ndarray | None = None
    text: float = np.nan


class Marks:
    def __init__(self, marks: Mapping[str, Mark], priors: np.ndarray, centre: np.ndarray | float = 0) -> None:
        """`priors` are the marked images' log odds without the marks. `centre` is what all images' vectors share."""
        self._centre = centre
        self._right = np.array([mark.is_right for mark in marks.values()])
        self._vectors = unit(np.array([mark.vector for mark in marks.values()], np.float32) - centre)
        wholes = [mark.whole for mark in marks.values() if mark.whole is not None]
        self._wholes = centred(np.array(wholes, np.float32)) if len(wholes) == len(marks) else None
        self._pulls = self._fit(self._kernel(self._vectors, None), _squeezed(priors))
        self._pulls_with_text = (
            None if self._wholes is None else self._fit(self._kernel(self._vectors, self._wholes), _squeezed(priors))
        )

    def correct(self, log_odds: np.ndarray, vectors: np.ndarray, wholes: np.ndarray | None = None) -> np.ndarray:
        """`wholes` are the text model's vectors of the same images, where it has seen them all."""
        corrected, vectors = _squeezed(log_odds), unit(vectors - self._centre)
        for block in row_blocks(len(vectors), len(self._vectors)):
            if wholes is None or self._pulls_with_text is None:
                corrected[block] += self._kernel(vectors[block], None) @ self._pulls
            else:
                corrected[block] += self._kernel(vectors[block], centred(wholes[block])) @ self._pulls_with_text
            cosines = vectors[block] @ self._vectors.T
            sides = np.where(self._right[cosines.argmax(axis=1)], 1, -1)
            other_side = np.where(self._right == (sides[:, None] > 0), -1, cosines).max(axis=1)
            say = np.interp(cosines.max(axis=1), ALIKE, [0, 1]) - np.interp(other_side, ALIKE, [0, 1])
            say = np.where(cosines.max(axis=1) > SAME, 1, say)
            corrected[block] += say * sides * np.maximum(0, 2 * MARGIN - sides * corrected[block])
        return corrected

    def _kernel(self, vectors: np.ndarray, wholes: np.ndarray | None) -> np.ndarray:
        cosines = (vectors @ self._vectors.T).astype(np.float64)
        if wholes is not None and self._wholes is not None:
            cosines = 0.3 * cosines + 0.7 * wholes @ self._wholes.T
        return BROAD * cosines + NARROW * np.exp(4 * (cosines - 1))

    def _fit(self, kernel: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """Each mark's weight at the posterior's mode, by damped Newton steps."""
        offsets, pulls = priors - np.where(self._right, MARGIN, -MARGIN), np.zeros(len(priors))
        for _ in range(_STEPS):
            moved = kernel @ pulls
            expected = sigmoid(offsets + moved)
            curvature = expected * (1 - expected)
            system = np.eye(len(pulls)) + curvature[:, None] * kernel
            step = np.linalg.solve(system, curvature * moved + self._right - expected) - pulls
            pulls += step / max(1, np.abs(kernel @ step).max() / 2)
            if np.abs(step).max() < 1e-4:
                break
        return pulls


def _squeezed(log_odds: np.ndarray) -> np.ndarray:
    return MOST_ODDS * np.tanh(log_odds / MOST_ODDS)
