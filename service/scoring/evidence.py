"""The named pieces of evidence that an image of a list shows a query. `combiner.py` weighs them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...mil.calibration import sigmoid
from ...mil.smil import Options, fit_smil
from .background import background
from .query import Query, logits

Pieces = dict[str, np.ndarray]
"""By name, one value for each image."""

TEXT_PIECES = ("whole", "best_region", "mean_region", "near_phrases", "all_phrases")
"""Those that do not depend on the rest of the list."""
HEAD = 5
"""The images whose mean is the top of a list."""
LEAD = 3.0
"""An image within this many logits of the top is as likely as not to be of the same kind."""
CROWD = (0.15, 0.45)
"""As the share of such images grows over this range, the text says less about their order, and the list more."""
CLEAR = (12.0, 16.0)
"""That holds as the top's logit rises over this range. Under it, the crowd is of images that all fit poorly."""
WINDOW_LEAD = 1.0
SMIL = Options(C=100.0, rounds=3)


class Evidence(NamedTuple):
    pieces: Pieces
    crowding: float
    """From 0 to 1."""
    general: np.ndarray
    """The query's logits on general pictures. A broad word has high ones on many."""


def gather(query: Query, regions: np.ndarray, small: Callable[[], np.ndarray], smil: Options = SMIL) -> Evidence:
    """`regions` is (images, regions, dimensions). `small` gives DINOv2's vectors, and only a crowded list asks."""
    wholes = regions[:, 0]
    pieces = region_pieces(regions, query.vector) | {
        "near_phrases": logits(wholes, query.near_phrases),
        "all_phrases": logits(wholes, background().mean_phrase),
    }
    rough = (pieces["whole"] + pieces["best_region"] - pieces["near_phrases"]) / 2
    nearness = rough - head(rough) + LEAD
    # A few images make no crowd: the head itself is not counted.
    share = max(0.0, sigmoid(nearness).sum() - HEAD / 2) / len(rough)
    crowding = float(np.interp(share, CROWD, [0, 1]) * np.interp(head(pieces["whole"]), CLEAR, [0, 1]))
    of_crowd = {
        "photo": query.wants_photos * _photo_odds(wholes),
        "wording": logits(wholes, query.wording),
        "smil": _peer_scores(small(), nearness, query, smil) if crowding else np.zeros(len(rough)),
    }
    for name, values in of_crowd.items():  # they order the crowd, and do not lift it
        pieces[name] = crowding * (values - np.average(values, weights=sigmoid(nearness)))
    return Evidence(pieces, crowding, query.background_logits)


def region_pieces(regions: np.ndarray, vector: np.ndarray) -> Pieces:
    """An image is a bag of regions, and shows the query if one of them does."""
    of_regions = logits(regions, vector)
    return {"whole": of_regions[:, 0], "best_region": of_regions.max(axis=1), "mean_region": of_regions.mean(axis=1)}


def best_regions(regions: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Each image's region that fits best. Every window knows much of the whole, so it must lead that clearly."""
    of_regions = logits(regions, vector)
    of_regions[:, 0] += WINDOW_LEAD
    return of_regions.argmax(axis=1)


def sense_odds(query: Query, regions: np.ndarray) -> np.ndarray:
    """Log odds to add, by how much better the chosen sense describes an image than those that were passed over.

    A sense that is known only by its description gains too, since descriptions fit pictures less well than names.
    """
    if query.senses is None:
        return np.zeros(len(regions))
    of_senses = logits(regions[:, 0], query.senses.T)
    lead = of_senses[:, 0] - of_senses[:, 1:].max(axis=1)
    return 2 * np.minimum(0, lead + 1) + query.is_misread * lead.clip(0, 4)


def head(scores: np.ndarray) -> float:
    """The mean of the best five, or of the best fifth of a short list."""
    return float(np.sort(scores)[-min(HEAD, -(-len(scores) // HEAD)) :].mean())


def _photo_odds(wholes: np.ndarray) -> np.ndarray:
    """Of a clear photograph, against a drawing, a toy or a poster."""
    photo, other = (
        np.logaddexp.reduce(logits(wholes, sentences.T), axis=1)
        for sentences in (background().photo_sentences, background().other_sentences)
    )
    return photo - other


def _peer_scores(vectors: np.ndarray, nearness: np.ndarray, query: Query, options: Options) -> np.ndarray:
    """sMIL with the list as its positive bag, the text's view as first weights, and its tail as hard negatives."""
    first = sigmoid(nearness / 1.5)
    rejected = (first < 0.1) & (nearness <= np.median(nearness))
    negatives = np.concatenate([vectors[rejected], query.negatives()])
    return fit_smil([vectors], negatives, options, first_weights=[first * ~rejected], bag_shares=[1]).peer_scores[0]
