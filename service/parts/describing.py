"""Boxes for a part that is only described."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...detector import words
from ...detector.discovery import MIN_PHOTOS
from ...detector.photo import Example, Photo, in_parallel
from ...errors import InvalidInputError
from ...features.encoders import Encoders
from ...progress import Progress
from ..scoring.query import text_vector

FEWEST_IMAGES = 24  # of a category are looked at, even if the reranker accepts fewer
MOST_IMAGES = 40
_LEAST_SHARE = 0.3  # of the images must show the part, since chance alone passes a few


def boxes_from_words(
    photos: Sequence[Photo], description: str, keyword: str | None, encoders: Encoders, progress: Progress
) -> list[Example]:
    """The photos that show the part most clearly, with its boxes. `keyword` names what the part is part of."""
    photos = photos[:MOST_IMAGES]
    if len(photos) < MIN_PHOTOS:
        raise InvalidInputError(
            f"{len(photos)} images are too few to look for {description!r} in. "
            f"Name at least {MIN_PHOTOS} with --keyword or --unlabelled."
        )
    part = text_vector(description, encoders.base)
    rivals = np.array([text_vector(rival, encoders.base) for rival in filter(None, (keyword, *words.SURROUNDINGS))])

    def read(photo: Photo) -> np.ndarray | None:
        return words.likeness(encoders.base_patches.encode(Image.fromarray(photo.pixels)), part, rivals)

    likenesses = in_parallel(read, photos, lambda done: progress("Reading", done, len(photos)))
    seen = {photo: scores for photo, scores in zip(photos, likenesses, strict=True) if scores is not None}
    enough = len(seen) >= max(MIN_PHOTOS, _LEAST_SHARE * len(photos))
    seeds = words.first_boxes(list(seen), list(seen.values()), encoders.small) if enough else []
    if not seeds:
        raise InvalidInputError(
            f"The text model sees {description!r} in only {len(seen)} of {len(photos)} images. "
            "Try its plain English name, or draw boxes and give --labels."
        )
    return seeds
