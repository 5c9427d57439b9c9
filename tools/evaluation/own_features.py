"""A user's features in place of an encoder. No negatives ship for them, so those are the user's too."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ...errors import InvalidInputError, NotFoundError
from .layout import images_in
from .vector_file import VectorFile


class OwnFeatures:
    def __init__(self, file: Path, negatives: Path | None, near: Sequence[Path]) -> None:
        if negatives and not negatives.is_dir():
            raise NotFoundError(f"{negatives} is not a folder. Give --negatives a folder of unrelated images.")
        self.vectors = VectorFile(file, near)
        self._given = list(self.vectors.of_files(images_in(negatives)).values()) if negatives else None

    def negatives(self, keyword: str, of_other_keywords: Callable[[], Sequence[np.ndarray]]) -> np.ndarray:
        """Those that were given, or else the other keywords' images, as in the paper."""
        rows = of_other_keywords() if self._given is None else self._given
        if not rows:
            raise InvalidInputError(
                f"There is nothing to train {keyword!r} against. Name a folder of unrelated images with --negatives, "
                f"or add another keyword's images to {self.vectors.name}."
            )
        return np.stack(rows)
