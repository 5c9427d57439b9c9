"""What ships with bagrank about pictures in general. `python -m bagrank.tools.shipped.background` makes it."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy

from ...mil.propagation import Anchors

FILE = Path(__file__).with_name("data") / "background.safetensors"


@dataclass(frozen=True, eq=False)
class Background:
    centres: np.ndarray
    """Cluster centres of general pictures, as the small encoder's unit vectors: the default negatives."""
    glances: np.ndarray
    """Each cluster's mean vector in the text model, which tells whether it matches a query."""
    photo_weights: np.ndarray
    """On the small encoder's vectors: the text model's log odds of a clear photograph, against a drawing or toy."""
    photo_texts: np.ndarray
    """Text vectors of phrases for photographs."""
    other_texts: np.ndarray
    """Text vectors of phrases for other kinds of picture."""

    @cached_property
    def anchors(self) -> Anchors:
        return Anchors(self.centres)


@cache
def background() -> Background:
    return Background(**{name: array.astype(np.float32) for name, array in safetensors.numpy.load_file(FILE).items()})
