"""Reads model format 1. It holds its training set, from which today's kind of model is fitted."""

import msgspec
import numpy as np

from ...corpus.records import Category, Term
from ..records import Features
from .category import fit_guided, fit_unguided
from .marks import Mark
from .model import Label, Model, unguided_warning


class _Label(msgspec.Struct):
    keyword: str
    features: Features
    fingerprint: str
    ids: list[str]
    language: str = "en"
    translations: tuple[Term, ...] = ()
    negatives_from: dict[str, int] = {}
    version: int = 1


class _Header(msgspec.Struct):
    label: _Label
    bags: list[list[int]]
    marks: dict[int, bool]


def convert(arrays: dict[str, np.ndarray]) -> Model:
    header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)
    old = header.label
    vectors, negatives = (arrays[f"lesson.{name}"].astype(np.float32) for name in ("vectors", "negatives"))
    if len(vectors) != len(old.ids):
        raise ValueError("the arrays do not fit each other")
    rows = sorted({row for bag in header.bags for row in bag})
    text = np.full(len(vectors), np.nan)
    if is_guided := "lesson.evidence" in arrays:  # a second number ordered the accepted images
        evidence, order = arrays["lesson.evidence"][rows], arrays["lesson.appeal"][rows]
        text[rows] = np.where(evidence > 2, 4 + 2 * np.tanh(np.nan_to_num(order) / 4), evidence)
    place = {row: new for new, row in enumerate(rows)}
    bags = [[place[row] for row in bag] for bag in header.bags]
    if is_guided:
        learned = fit_guided(vectors[rows], bags, negatives, text[rows]) if (text > 0).any() else None
    else:
        learned = fit_unguided(vectors[rows], bags, negatives) if rows else None
    label = Label(
        Category(old.keyword, language=old.language, translations=old.translations),
        old.features,
        old.fingerprint,
        [old.ids[row] for row in rows] if learned else [],
        len(bags),
        len(negatives),
        old.negatives_from,
        [] if is_guided or old.features == "sift" else [unguided_warning(old.keyword)],
        old.version,
    )
    marks = {old.ids[row]: Mark(right, vectors[row], None, text[row]) for row, right in header.marks.items()}
    return Model(label, learned, dict(sorted(marks.items())))
