"""A keyword's model as a user holds it: what was learned from its bags, and its marks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import numpy as np

from ...corpus.records import Category
from ..records import Features
from .category import CategoryModel
from .marks import Mark, Marks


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

    @cached_property
    def correction(self) -> Marks | None:
        if not self.marks:
            return None
        text = np.array([mark.text for mark in self.marks.values()])
        vectors = np.array([mark.vector for mark in self.marks.values()], np.float32)
        if self.learned is None:
            return Marks(self.marks, np.nan_to_num(text))
        centre = self.learned.function.vectors.mean(axis=0) if self.label.features == "sift" else 0
        return Marks(self.marks, self.learned.with_text(vectors, text), centre)


@dataclass(frozen=True, eq=False)
class Amendment:
    """The version `base`, with the marks `added` and without those on the images `forgotten`."""

    base: int
    added: Mapping[str, Mark]
    forgotten: list[str]

    def apply(self, model: Model) -> Model:
        marks = {**model.marks, **self.added}
        return replace(model, marks={image: marks[image] for image in sorted(marks.keys() - self.forgotten)})
