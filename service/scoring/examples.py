"""Images compared with images: with a caller's examples, and with each other for a diverse first page."""

import numpy as np

from .background import centred
from .evidence import Pieces

VARIANT = 0.86
"""Above this cosine, two of DINOv2's vectors are of one photo, its crop or its mirror image, or of one much like it."""
MOST_DIVERSE = 500


def likeness_pieces(small: np.ndarray, examples: np.ndarray, wholes: tuple[np.ndarray, np.ndarray] | None) -> Pieces:
    """`wholes` are the text model's vectors of the images and of the examples. Without them DINOv2 stands in."""
    of_small = _closeness(small @ examples.T)
    of_text = of_small if wholes is None else _closeness(centred(wholes[0]) @ centred(wholes[1]).T)
    return {"bias": np.ones(len(small)), "small": of_small, "text": of_text}


def diversified(vectors: np.ndarray, matches: np.ndarray) -> list[int]:
    """A new order of ranks: variants of a better image move behind the distinct ones on their side of the cut."""
    shown: list[int] = []
    variants = set()
    for rank, vector in enumerate(vectors):
        if shown and (vectors[shown] @ vector).max() > VARIANT:
            variants.add(rank)
        elif len(shown) < MOST_DIVERSE:
            shown.append(rank)
    return sorted(range(len(vectors)), key=lambda rank: (not matches[rank], rank in variants))


def _closeness(cosines: np.ndarray) -> np.ndarray:
    """To the nearest example, and to what the examples share."""
    return (cosines.max(axis=1) + cosines.mean(axis=1)).astype(np.float64) / 2
