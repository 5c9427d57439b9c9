"""The kinds of features that a category model can use. Add an encoder here."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..features.encoders import Encoders, ImageEncoder
from .records import Features
from .scoring.background import background
from .scoring.model import Label


class FeatureSet(NamedTuple):
    encoder: ImageEncoder
    negatives: np.ndarray
    uses_text: bool


def feature_set(name: Features, encoders: Encoders) -> FeatureSet:
    if name == "sift":
        return _sift()
    return FeatureSet(encoders.small, background().centres, uses_text=True)


def is_fresh(label: Label, encoders: Encoders) -> bool:
    """Whether a model was made with the encoder that this release has."""
    return label.fingerprint == feature_set(label.features, encoders).encoder.fingerprint


@cache
def _sift() -> FeatureSet:
    from ..features.sift import SiftEncoder

    encoder = SiftEncoder()
    return FeatureSet(encoder, encoder.background, uses_text=False)
