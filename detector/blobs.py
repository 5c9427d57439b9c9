"""From a score for each patch token to boxes of any shape."""

import cv2
import numpy as np

_LIKENESS_SCALE = 0.12  # a token whose cosine is that much lower counts 1/e as much
_ENLARGEMENT = 4  # places an outline between the tokens
_MOST_PEAKS = 30
_ROWS_AT_ONCE = 1024


def spread(scores: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Average each token's score over the tokens that look like it, which fills an object out to its outline."""
    flat = tokens.reshape(scores.size, -1).astype(np.float32)
    means = []
    for first in range(0, len(flat), _ROWS_AT_ONCE):
        weights = np.exp((flat[first : first + _ROWS_AT_ONCE] @ flat.T - 1) / _LIKENESS_SCALE)
        means.append(weights @ scores.ravel() / weights.sum(axis=1))
    return np.concatenate(means, dtype=np.float32).reshape(scores.shape)


def blobs(scores: np.ndarray, frame: np.ndarray, level: float, floor: float) -> np.ndarray:
    """Rows of a box and a score, best first. `scores` cover the box `frame`.

    A blob is what is joined to a peak over `floor` by scores over `level` times the peak's, and has no higher peak.
    """
    fine = cv2.resize(scores, None, fx=_ENLARGEMENT, fy=_ENLARGEMENT, interpolation=cv2.INTER_LINEAR)
    heights = cv2.GaussianBlur(fine, (0, 0), _ENLARGEMENT / 2)
    peaks = np.flatnonzero((heights == cv2.dilate(heights, np.ones((5, 5)))) & (heights > floor))
    cell = np.tile(frame[2:4] / fine.shape[::-1], 2)
    taken, rows = np.zeros(fine.shape, bool), []
    for peak in peaks[np.argsort(-heights.flat[peaks], kind="stable")][:_MOST_PEAKS]:
        if taken.flat[peak]:
            continue
        above = (fine > level * heights.flat[peak]).astype(np.uint8)
        _, numbers, extents, _ = cv2.connectedComponentsWithStats(above, connectivity=4)
        blob = numbers == numbers.flat[peak]
        if above.flat[peak] and not taken[blob].any():
            taken |= blob
            rows.append([*(extents[numbers.flat[peak], :4] * cell + (*frame[:2], 0, 0)), heights.flat[peak]])
    return np.array(rows).reshape(-1, 5)
