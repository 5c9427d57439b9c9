"""A keyword's model as a user holds it: what was learned from its bags, and its marks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from ...corpus.records import Category
from ..records import Features
from .category import CategoryModel
from .marks import Mark, corrected


class Label(msgspec.Struct, frozen=True):
    """What a model is for. `ids` are the content hashes of its training images."""

    category: Category
    features: Features
    fingerprint: str
    ids: list[str] = []
    bags: int = 0
    negatives: int = 0
    negatives_from: dict[str, int] = {}
    warnings: list[str] = []
    version: int = 1
    """In an exported file: the version that it had in its store."""


@dataclass(frozen=True, eq=False)
class Model:
    """`learned` is None if there were no bags, or if they did not show the word. `marks` are by content hash."""

    label: Label
    learned: CategoryModel | None = None
    marks: Mapping[str, Mark] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        """Those of training, until a right mark has said what the word means."""
        return [] if any(mark.is_right for mark in self.marks.values()) else self.label.warnings

    def with_marks(
        self, log_odds: np.ndarray, vectors: np.ndarray, wholes: np.ndarray | None, has_say: bool = False
    ) -> np.ndarray:
        """`wholes` are the text model's vectors, if it saw every image, and `has_say` whether `learned` added to it."""
        if not self.marks:
            return log_odds
        marks = list(self.marks.values())
        priors, centre = np.array([mark.text for mark in marks]), 0
        if learned := self.learned:
            own = learned.function.decision(np.array([mark.vector for mark in marks], np.float32))
            text = np.where(np.isnan(priors) | (wholes is None), own, priors)
            priors = learned.with_text(own, text) if has_say else text
            centre = learned.function.vectors.mean(axis=0) if self.label.features == "sift" else 0
        return corrected(log_odds, vectors, wholes, marks, np.nan_to_num(priors), centre)


@dataclass(frozen=True, eq=False)
class Amendment:
    """The version `base`, with the marks `added` and without those on the images `forgotten`."""

    base: int
    added: Mapping[str, Mark]
    forgotten: list[str]

    def apply(self, model: Model) -> Model:
        marks = {**model.marks, **self.added}
        return replace(model, marks={image: marks[image] for image in sorted(marks.keys() - self.forgotten)})


def unguided_warning(keyword: str) -> str:
    return (
        f"The text model could not tell which images show {keyword!r}, so the model learned what they have in common. "
        "If that is wrong, add better images or mark some."
    )
