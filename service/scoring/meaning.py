"""What the text model makes of a query."""

from dataclasses import dataclass

import numpy as np

from ...corpus.records import normalise
from ...features.encoders import Encoders
from .background import background

# SigLIP 2's own scale and bias.
LOGIT_SCALE = 112.6689
LOGIT_BIAS = -16.7717

THRESHOLD = -5.0
"""The logit at which a picture is as likely as not to show the query."""
UNRELATED = -7.0
"""Only a picture under this logit may serve as a negative."""
APPEAL_OF_PHOTOS = 1.6


def prompt(query: str) -> str:
    return f"this is a photo of a {query.lower()}."


@dataclass(frozen=True, eq=False)
class Meaning:
    vector: np.ndarray
    wants_photos: float
    """1, falling to -1 for a query that asks for drawings, logos, toys and the like."""

    @classmethod
    def of(cls, query: str, encoders: Encoders) -> "Meaning":
        """The bare words count as much as the English sentence, which helps other languages."""
        words = normalise(query)
        bare = encoders.text(words)
        both = bare + encoders.text(prompt(words))
        other_kind = (background().other_texts @ bare).max() - (background().photo_texts @ bare).max()
        return cls(both / np.linalg.norm(both), float(np.interp(other_kind, [0.02, 0.04], [1, -1])))

    def logits(self, glances: np.ndarray) -> np.ndarray:
        """A row of NaN, for a picture that could not be read, gives NaN."""
        return LOGIT_SCALE * np.einsum("ij,j->i", glances, self.vector, dtype=np.float64) + LOGIT_BIAS

    def photo_appeal(self) -> np.ndarray:
        """Weights on the small encoder's vectors that favour clear photographs, or the opposite if the query does."""
        return APPEAL_OF_PHOTOS * self.wants_photos * background().photo_weights

    def negatives(self) -> np.ndarray:
        """The shipped negatives, less those that match."""
        logits = self.logits(background().glances)
        return background().centres[logits <= max(UNRELATED, np.median(logits))]
