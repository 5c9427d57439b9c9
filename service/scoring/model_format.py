"""A keyword's model as a user holds it, and its file format: one safetensors file with a JSON header.

A version that only changes marks is an amendment, which names the version before it. Exported files are always whole.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import numpy as np
import safetensors.numpy

from ...corpus.records import Category
from ...errors import InvalidInputError
from ...mil.kernels import KernelFunction
from ..records import Features
from .category import CategoryModel
from .marks import Mark, Marks

FORMAT = 2

Arrays = dict[str, np.ndarray]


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


class _MarkEntry(msgspec.Struct, array_like=True):
    image: str
    is_right: bool
    text: float | None
    has_whole: bool


class _Header(msgspec.Struct, omit_defaults=True):
    format: int
    marks: list[_MarkEntry]
    label: Label | None = None
    bias: float = 0.0
    gamma: float = 0.0
    is_guided: bool = False
    base: int = 0
    forgotten: list[str] = []


class _Stamp(msgspec.Struct):
    format: int


def dump(model: Model | Amendment) -> bytes:
    marks = model.marks if isinstance(model, Model) else model.added
    header = _Header(FORMAT, [_entry(image, mark) for image, mark in marks.items()])
    arrays: Arrays = {
        "marks.vectors": np.array([mark.vector for mark in marks.values()], np.float16),
        "marks.wholes": np.array([mark.whole for mark in marks.values() if mark.whole is not None], np.float16),
    }
    if isinstance(model, Amendment):
        header.base, header.forgotten = model.base, model.forgotten
    else:
        header.label = model.label
        if learned := model.learned:
            function = learned.function
            header.bias, header.gamma, header.is_guided = function.bias, function.gamma, learned.is_guided
            arrays |= {
                "support": function.vectors.astype(np.float32),
                "coefficients": function.coefficients,
                "vectors": learned.vectors.astype(np.float16),
                "weights": learned.weights,
            }
    arrays["header"] = np.frombuffer(msgspec.json.encode(header), np.uint8)
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items() if array.size})


def parse(data: bytes, name: str) -> Model | Amendment:
    """`name` is for the error message."""
    try:
        arrays = safetensors.numpy.load(data)
        number = msgspec.json.decode(arrays["header"].tobytes(), type=_Stamp).format
        if number == FORMAT:
            return _assemble(arrays)
        if number == 1:
            from .first_format import convert

            return convert(arrays)
    except (safetensors.SafetensorError, KeyError, IndexError, ValueError, TypeError, InvalidInputError) as error:
        raise InvalidInputError(f"{name} is not a bagrank model, or is damaged. Export or train it again.") from error
    raise InvalidInputError(f"{name} has model format {number}; this release reads up to {FORMAT}. Upgrade bagrank.")


def _entry(image: str, mark: Mark) -> _MarkEntry:
    return _MarkEntry(image, mark.is_right, None if np.isnan(mark.text) else float(mark.text), mark.whole is not None)


def _assemble(arrays: Arrays) -> Model | Amendment:
    header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("a number is not finite")
    seen = [entry.image for entry in header.marks if entry.has_whole]
    wholes = dict(zip(seen, arrays.get("marks.wholes", ()), strict=True))
    marks = {
        entry.image: Mark(entry.is_right, vector, wholes.get(entry.image), np.nan if entry.text is None else entry.text)
        for entry, vector in zip(header.marks, arrays.get("marks.vectors", ()), strict=True)
    }
    if header.label is None:
        return Amendment(header.base, marks, header.forgotten)
    learned = None
    if "support" in arrays:
        function = KernelFunction(arrays["support"], arrays["coefficients"], header.bias, "rbf", header.gamma)
        learned = CategoryModel(function, arrays["vectors"].astype(np.float32), arrays["weights"], header.is_guided)
        if not len(learned.vectors) == len(learned.weights) == len(header.label.ids):
            raise ValueError("the arrays do not fit each other")
        function.decision(learned.vectors[:1])  # raises if their shapes differ
    return Model(header.label, learned, marks)
