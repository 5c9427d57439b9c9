"""A category model, the training set that it came from, and their file format: one safetensors file."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import numpy as np
import safetensors.numpy

from ...corpus.records import Term
from ...errors import InvalidInputError
from ...mil.kernels import KernelFunction
from ...mil.propagation import ALIKE
from ..records import Features
from .judging import Judgement
from .meaning import Meaning

FORMAT = 1
THIN_CRAWL, THIN_LIST = 3, 20
MARK_EVIDENCE = 7.0
MARK_SHARPNESS = 8.0
MARK_LEAD = 0.25


@dataclass(frozen=True, eq=False)
class Lesson:
    """A training set. It stays with its model, so that feedback needs neither the bags' images nor the text model.

    `bags` and `marks` point into `vectors`. `evidence` and `appeal` are the text model's judgement of each vector.
    """

    vectors: np.ndarray
    bags: list[list[int]]
    negatives: np.ndarray
    evidence: np.ndarray | None = None
    appeal: np.ndarray | None = None
    meaning: Meaning | None = None
    marks: dict[int, bool] = field(default_factory=dict)
    glances: np.ndarray | None = None
    """The text model's vector of each image that it read, and zeros for the others."""
    from_list: bool = False
    """Whether the bag is a list that came with marks, and no crawl."""

    def marked(self, right: bool) -> np.ndarray:
        return self.vectors[[image for image, mark in self.marks.items() if mark == right]]

    def is_marked(self) -> np.ndarray:
        return np.isin(np.arange(len(self.vectors)), list(self.marks))

    def follow_marks(self, vectors: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """Move each image's evidence towards the marks that it is very like, or far more like than the other kind."""
        if not self.marks:
            return evidence
        cosines, is_right = vectors @ self.vectors[list(self.marks)].T, np.array(list(self.marks.values()))
        pull = np.exp(MARK_SHARPNESS * (cosines - 1)).clip(max=1)
        odds = pull / (1.001 - pull)
        if is_right.any() and not is_right.all():
            other_kind = np.where(is_right, *(cosines[:, side].max(1, keepdims=True) for side in (~is_right, is_right)))
            odds += 4 * np.minimum(cosines - ALIKE, cosines - other_kind - MARK_LEAD).clip(0, 0.1) / 0.1
        return (evidence + odds @ np.where(is_right, MARK_EVIDENCE, -MARK_EVIDENCE)) / (1 + odds.sum(axis=1))

    def extended(self, vectors: np.ndarray) -> "Lesson":
        """With more images, in no bag and not judged."""
        more = (0, len(vectors))
        return replace(
            self,
            vectors=np.concatenate([self.vectors, vectors]),
            evidence=None if self.evidence is None else np.pad(self.evidence, more),
            appeal=None if self.appeal is None else np.pad(self.appeal, more, constant_values=np.nan),
            glances=None if self.glances is None else np.pad(self.glances, (more, (0, 0))),
        )


class Label(msgspec.Struct, frozen=True):
    """What a model is for. `ids` are the content hashes of the lesson's images."""

    keyword: str
    features: Features
    fingerprint: str
    ids: list[str]
    language: str = "en"
    translations: tuple[Term, ...] = ()
    negatives_from: dict[str, int] = {}
    version: int = 1
    """In an exported file: the version that it had in its store."""


@dataclass(frozen=True, eq=False)
class CategoryModel:
    """`function` gives log odds. `weights` are the lesson's images' weights within their bags."""

    function: KernelFunction
    appeal: np.ndarray
    appeal_bias: float
    lesson: Lesson
    weights: np.ndarray

    @cached_property
    def is_thin(self) -> bool:
        """Made of so few relevant images besides its marks that the text model knows more."""
        evidence = self.lesson.evidence
        found = 0 if evidence is None else ((evidence > 0) & (self.weights > 0)).sum()
        return self.lesson.meaning is not None and bool(found < (THIN_LIST if self.lesson.from_list else THIN_CRAWL))

    def judge(self, vectors: np.ndarray) -> Judgement:
        evidence = self.function.decision(vectors)
        # A strong margin counts too, so that a model without text still orders the images that it is sure of.
        margin = evidence.clip(0, 40) * (0.05 if self.lesson.meaning else 0.25)
        return Judgement(evidence, vectors @ self.appeal + self.appeal_bias + margin - 1, ramp=2.5)

    def second_opinion(self, vectors: np.ndarray, read: np.ndarray) -> Judgement:
        """With the text model's evidence on every image, unless the keyword means nothing to it. Marks overrule it."""
        own = self.judge(vectors)
        reads = int(np.isfinite(read).sum())
        if self.lesson.meaning is None and not (read > 0).any():
            return replace(own, reads=reads)
        read = np.where(np.isnan(read), own.evidence, read).clip(-8, 8)
        evidence = (own.evidence + read) / 2
        return Judgement(self.lesson.follow_marks(vectors, evidence), own.appeal + (read - 4) / 4, reads)

    def correct(self, vectors: np.ndarray, guided: Judgement) -> Judgement:
        """A thin model only adds to the text model's judgement."""
        evidence = self.lesson.follow_marks(vectors, np.maximum(guided.evidence, self.function.decision(vectors)))
        return Judgement(evidence, guided.appeal + vectors @ self.appeal + self.appeal_bias, guided.reads)


class _Header(msgspec.Struct):
    format: int
    label: Label
    bias: float
    gamma: float
    appeal_bias: float
    bags: list[list[int]]
    marks: dict[int, bool]
    wants_photos: float
    from_list: bool


class _Stamp(msgspec.Struct):
    format: int


def dump(label: Label, model: CategoryModel) -> bytes:
    lesson, function = model.lesson, model.function
    wants_photos = lesson.meaning.wants_photos if lesson.meaning else 0
    about = lesson.bags, lesson.marks, wants_photos, lesson.from_list
    header = _Header(FORMAT, label, function.bias, function.gamma, model.appeal_bias, *about)
    arrays = {
        "header": np.frombuffer(msgspec.json.encode(header), np.uint8),
        "support": function.vectors.astype(np.float32),
        "coefficients": function.coefficients,
        "appeal": model.appeal,
        "weights": model.weights,
        "lesson.vectors": lesson.vectors.astype(np.float16),
        "lesson.negatives": lesson.negatives.astype(np.float16),
        "lesson.glances": None if lesson.glances is None else lesson.glances.astype(np.float16),
        "lesson.evidence": lesson.evidence,
        "lesson.appeal": lesson.appeal,
        "lesson.meaning": lesson.meaning and lesson.meaning.vector,
    }
    return safetensors.numpy.save({name: np.ascontiguousarray(a) for name, a in arrays.items() if a is not None})


def parse(data: bytes, name: str) -> tuple[Label, CategoryModel]:
    """`name` is for the error message."""
    try:
        arrays = safetensors.numpy.load(data)
        stamp = msgspec.json.decode(arrays["header"].tobytes(), type=_Stamp)
        parsed = _assemble(arrays) if stamp.format == FORMAT else None
    except (safetensors.SafetensorError, KeyError, IndexError, ValueError, TypeError) as error:
        raise InvalidInputError(f"{name} is not a bagrank model, or is damaged. Export or train it again.") from error
    if parsed is None:
        raise InvalidInputError(
            f"{name} has model format {stamp.format}; this release reads {FORMAT}. Upgrade bagrank."
        )
    return parsed


def _assemble(arrays: dict[str, np.ndarray]) -> tuple[Label, CategoryModel]:
    header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)
    meaning = Meaning(arrays["lesson.meaning"], header.wants_photos) if "lesson.meaning" in arrays else None
    vectors, negatives = (arrays[f"lesson.{name}"].astype(np.float32) for name in ("vectors", "negatives"))
    judged = arrays.get("lesson.evidence"), arrays.get("lesson.appeal")
    glances = arrays["lesson.glances"].astype(np.float32) if "lesson.glances" in arrays else None
    lesson = Lesson(vectors, header.bags, negatives, *judged, meaning, header.marks, glances, header.from_list)
    function = KernelFunction(arrays["support"], arrays["coefficients"], header.bias, "rbf", header.gamma)
    model = CategoryModel(function, arrays["appeal"], header.appeal_bias, lesson, arrays["weights"])
    images = [*header.marks, *(image for bag in header.bags for image in bag)]
    sizes = {len(array) for array in (vectors, header.label.ids, model.weights, glances, *judged) if array is not None}
    text_widths = {array.shape[-1] for array in (glances, meaning and meaning.vector) if array is not None}
    fits = len(sizes) == 1 and len(text_widths) < 2 and all(0 <= image < len(vectors) for image in images)
    if not fits or not np.isfinite(model.judge(np.concatenate([vectors[:1], negatives[:1]])).scores()).all():
        raise ValueError("the arrays do not fit each other")
    return header.label, model
