"""Four kinds of interest point in a grey image, each as rows of (x, y, sigma), strongest first.

The blob and corner detectors share one Gaussian scale space. Regions are round: the corners are Harris-Laplace,
which is Harris-Affine without its shape adaptation.
"""

from itertools import pairwise

import cv2
import numpy as np

SIGMAS = 0.8 * 2 ** (np.arange(8) / 2)
ENTROPY_RADII = (2, 3, 4, 6, 9)
GREY_LEVELS = 8

_NEIGHBOURS = np.ones((3, 3), np.uint8)


def interest_points(grey: np.ndarray, per_kind: int) -> list[np.ndarray]:
    """Harris-Laplace corners, difference-of-Gaussian blobs, edge points and Kadir-Brady regions of a uint8 image."""
    levels = [cv2.GaussianBlur(grey.astype(np.float32), (0, 0), sigma) for sigma in SIGMAS]
    laplacians = np.stack([cv2.absdiff(fine, coarse) for fine, coarse in pairwise(levels)])
    kinds = harris_laplace(levels, laplacians), blobs(laplacians), edge_points(grey), kadir_brady(grey)
    return [points[:per_kind] for points in kinds]


def blobs(laplacians: np.ndarray) -> np.ndarray:
    """Extrema of the difference of Gaussians over position and scale, less those on ridges (Lowe's ratio of 10)."""
    xx, yy, xy = (
        np.stack([cv2.Sobel(plane, cv2.CV_32F, *order) for plane in laplacians]) for order in ((2, 0), (0, 2), (1, 1))
    )
    compact = 10 * (xx + yy) ** 2 < 11**2 * (xx * yy - xy * xy)
    return _peaks(laplacians, _peaks_in_scale(laplacians) & compact & (laplacians > 1), SIGMAS)


def harris_laplace(levels: list[np.ndarray], laplacians: np.ndarray) -> np.ndarray:
    """Corners of each scale, kept where the Laplacian is greatest at that scale."""
    responses = []
    for level, sigma in zip(levels, SIGMAS[:-1], strict=False):
        dx, dy = (cv2.Sobel(level, cv2.CV_32F, *order, ksize=1, scale=sigma) for order in ((1, 0), (0, 1)))
        xx, yy, xy = (cv2.GaussianBlur(product, (0, 0), 1.4 * sigma) for product in (dx * dx, dy * dy, dx * dy))
        responses.append(xx * yy - xy * xy - 0.04 * (xx + yy) ** 2)
    cornerness = np.stack(responses)
    return _peaks(cornerness, _peaks_in_scale(laplacians) & (cornerness > 1), SIGMAS)


def edge_points(grey: np.ndarray) -> np.ndarray:
    """Canny's edge pixels, in a seeded random order and with random scales."""
    y, x = np.nonzero(cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1), 30, 90))
    rng = np.random.default_rng(0)
    return np.column_stack([x, y, rng.choice(SIGMAS[1:6], len(x))])[rng.permutation(len(x))]


def kadir_brady(grey: np.ndarray) -> np.ndarray:
    """Square windows whose grey-level entropy peaks over scale, weighted by how fast their histogram changes there."""
    bins = cv2.pyrDown(grey) // (256 // GREY_LEVELS)
    masks = (bins[..., None] == np.arange(GREY_LEVELS)).astype(np.float32)
    histograms = np.stack([cv2.blur(masks, (2 * radius + 1,) * 2) for radius in ENTROPY_RADII])
    entropy = -np.einsum("syxb,syxb->syx", histograms, np.log(np.maximum(histograms, 1e-6)))[1:]
    radii = np.array(ENTROPY_RADII[1:])
    change = np.einsum("syxb->syx", np.abs(np.diff(histograms, axis=0))) * radii[:, None, None]
    saliency = (entropy * change).astype(np.float32)
    return _peaks(saliency, _peaks_in_scale(entropy) & (saliency > 0.01), radii / 4) * 2


def _peaks_in_scale(stack: np.ndarray) -> np.ndarray:
    peaks = np.ones(stack.shape, dtype=bool)
    peaks[1:] &= stack[1:] >= stack[:-1]
    peaks[:-1] &= stack[:-1] >= stack[1:]
    return peaks


def _peaks(strength: np.ndarray, allowed: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """The allowed spatial maxima of a (scale, y, x) stack."""
    maxima = np.stack([plane >= cv2.dilate(plane, _NEIGHBOURS) for plane in strength])
    found = np.flatnonzero(maxima & allowed)
    scale, y, x = np.unravel_index(found[np.argsort(-strength.flat[found], kind="stable")], strength.shape)
    return np.column_stack([x, y, sigmas[scale]])
