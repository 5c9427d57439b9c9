"""Train a keyword's model from the store, and improve it with a user's marks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
from filelock import FileLock

from ..corpus.images import prepare
from ..corpus.records import NewImage, Provenance, Version, content_id
from ..corpus.store import Store
from ..errors import InvalidInputError
from ..features.encoders import Encoders
from ..features.signature import duplicate_of
from ..progress import Progress, silent
from .feature_sets import feature_set, is_fresh
from .records import Failed, Features, ImageInput, Stored
from .scoring import category_model
from .scoring.category_model import CategoryModel, Label, Lesson
from .scoring.meaning import Meaning
from .scoring.training import fit_model, guided_lesson, plain_lesson, with_other_searches
from .vectors.pictures import Pictures

OTHER_SEARCHES = 600
"""The most images of the store's other searches that serve as negatives."""


class Trainer:
    def __init__(self, store: Store, encoders: Encoders, pictures: Pictures) -> None:
        self._store = store
        self._encoders = encoders
        self._pictures = pictures

    def train(self, keyword: str, features: Features = "dinov2", progress: Progress = silent) -> Version:
        """A keyword without bags keeps the training set that its model came with."""
        keyword = self._trainable(self._store.category(keyword).keyword)
        pages = self._pages(keyword)
        kept = None if pages else self._current(keyword)
        if kept and kept[0].features == features and is_fresh(kept[0], self._encoders):
            label, lesson = kept
        elif pages or self._store.models.marks(keyword):
            label, lesson = self._lesson(keyword, pages, features, progress)
        else:
            raise InvalidInputError(f"{keyword!r} has no images. Crawl or import some first.")
        progress("Training", 0, 1)
        with training_turn(self._store):
            version = self._save(label, lesson, self._store.models.marks(keyword))
        progress("Training", 1, 1)
        return version

    def feedback(
        self, keyword: str, right: Sequence[ImageInput], wrong: Sequence[ImageInput], others: Sequence[ImageInput]
    ) -> Version:
        """A keyword that has no model gets one from its bags or, without bags, from the marked images and `others`."""
        if not right and not wrong:
            raise InvalidInputError("There are no marks. Name at least one image as right or wrong.")
        keyword = self._trainable(keyword)
        (right_ids, new_right), (wrong_ids, new_wrong) = self._identify(right, "right"), self._identify(wrong, "wrong")
        if both := set(right_ids) & set(wrong_ids):
            raise InvalidInputError(f"{len(both)} of the images are marked both right and wrong. Mark each one way.")
        before = self._store.models.current(keyword)
        basis = self._current(keyword)
        if basis is None or not is_fresh(basis[0], self._encoders):
            crawl, features = self._pages(keyword), basis[0].features if basis else "dinov2"
            pages = crawl or [[*others, *right, *wrong] if others else []]
            basis = self._lesson(keyword, pages, features, silent, is_crawl=bool(crawl))
        self._store.add_images(keyword, [*new_right, *new_wrong])
        with training_turn(self._store):
            if self._store.models.current(keyword) != before:
                basis = self._current(keyword) or basis
            marks = dict.fromkeys(right_ids, True) | dict.fromkeys(wrong_ids, False)
            return self._save(*basis, self._overruled(self._store.models.marks(keyword), marks) | marks)

    def adopt(self, label: Label, model: CategoryModel, keyword: str | None) -> Version:
        """Store a model that was made elsewhere. This store's marks go on counting."""
        is_new = not keyword and self._store.find(label.keyword) is None
        label = msgspec.structs.replace(label, keyword=self._trainable(keyword or label.keyword))
        with training_turn(self._store):
            marks = self._store.models.marks(label.keyword)
            version = self._save(label, model.lesson, marks) if marks else self._put(label, model, marks)
        if is_new:
            self._store.put_category(label.keyword, language=label.language, translations=label.translations)
        return version

    def _trainable(self, keyword: str) -> str:
        """The keyword as the store spells it."""
        found = self._store.find(keyword)
        if found and found.negative:
            raise InvalidInputError(
                f"{found.keyword!r} is stored as negatives, which have no model. Use another keyword."
            )
        return found.keyword if found else keyword

    def _pages(self, keyword: str) -> list[list[ImageInput]]:
        return [[Stored(image) for image in bag.ids] for bag in self._store.bags(keyword)]

    def _current(self, keyword: str) -> tuple[Label, Lesson] | None:
        if self._store.models.current(keyword) is None:
            return None
        label, model = category_model.parse(self._store.models.load(keyword)[1], f"The model of {keyword!r}")
        return label, model.lesson

    def _overruled(self, old: Mapping[str, bool], new: Mapping[str, bool]) -> dict[str, bool]:
        """The old marks, with those on copies of a newly marked picture turned to match."""
        records = [record for record in self._store.images([*new, *old]) if record]
        firsts = zip(records, duplicate_of([record.signature for record in records]), strict=True)
        originals = {record.id: records[first].id for record, first in firsts if first is not None}
        return {image: new.get(originals.get(image, image), mark) for image, mark in old.items()}

    def _identify(self, images: Sequence[ImageInput], side: str) -> tuple[list[str], list[NewImage]]:
        ids, new = [], []
        for number, image in enumerate(images, 1):
            try:
                if isinstance(image, Stored) and self._store.images([image.id])[0]:
                    ids.append(image.id)
                    continue
                source = "" if isinstance(image, bytes | Stored | Failed) else image.name
                new.append(prepare(self._pictures.read(image), Provenance(source, engine="feedback")))
            except InvalidInputError as error:
                raise InvalidInputError(f"Image {number} of the {side} ones: {error}. No mark was kept.") from error
            ids.append(new[-1].record.id)
        return ids, new

    def _lesson(
        self,
        keyword: str,
        pages: Sequence[Sequence[ImageInput]],
        features: Features,
        progress: Progress,
        is_crawl: bool = True,
    ) -> tuple[Label, Lesson]:
        encoder, negatives, uses_text = feature_set(features, self._encoders)
        named = [{name: image for image in page if (name := self._id(image))} for page in pages]
        images = {name: image for page in named for name, image in page.items()}
        vectors = self._pictures.matrix(encoder, list(images.values()), progress=progress)
        readable = ~np.isnan(vectors[:, 0])
        ids = [name for name, is_readable in zip(images, readable, strict=True) if is_readable]
        if images and not ids:
            raise InvalidInputError(
                f"No image of {keyword!r} can be encoded with {features}. Crawl or import them again."
            )
        place = {name: row for row, name in enumerate(ids)}
        bags = [[place[name] for name in page if name in place] for page in named]
        if uses_text:
            meaning = Meaning.of(keyword, self._encoders)
            glance = partial(self._pictures.matrix, self._encoders.glance, progress=progress, stage="Reading")
            read = _Reader(meaning, [images[name] for name in ids], glance)
            lesson = replace(guided_lesson(vectors[readable], bags, meaning, read, is_crawl), glances=read.glances)
        else:
            lesson = plain_lesson(vectors[readable], bags, negatives)
        label = Label(keyword, features, encoder.fingerprint, ids)
        return self._add_other_searches(label, lesson, progress) if ids else (label, lesson)

    def _add_other_searches(self, label: Label, lesson: Lesson, progress: Progress) -> tuple[Label, Lesson]:
        sample = self._store.sample_others(label.keyword, OTHER_SEARCHES)
        sources = np.array([keyword for keyword, ids in sample.items() for _ in ids], object)
        images = [Stored(image) for ids in sample.values() for image in ids]
        encoder = feature_set(label.features, self._encoders).encoder
        vectors = self._pictures.matrix(encoder, images, progress=progress if images else silent, stage="Negatives")
        readable = np.flatnonzero(~np.isnan(vectors[:, 0]))
        glance = partial(self._pictures.matrix, self._encoders.glance)
        read = lesson.meaning and _Reader(lesson.meaning, [images[row] for row in readable], glance)
        lesson, kept = with_other_searches(lesson, vectors[readable], read)
        names, counts = np.unique(sources[readable][kept], return_counts=True)
        return msgspec.structs.replace(label, negatives_from=dict(zip(names, counts.tolist(), strict=True))), lesson

    def _id(self, image: ImageInput) -> str | None:
        try:
            return image.id if isinstance(image, Stored) else content_id(self._pictures.read(image))
        except InvalidInputError:
            return None

    def _save(self, label: Label, lesson: Lesson, marks: Mapping[str, bool]) -> Version:
        known = set(label.ids)
        added = [image for image in marks if image not in known]
        vectors = self._pictures.matrix(feature_set(label.features, self._encoders).encoder, list(map(Stored, added)))
        readable = ~np.isnan(vectors[:, 0])
        ids = [*label.ids, *(image for image, is_readable in zip(added, readable, strict=True) if is_readable)]
        marked = {row: marks[image] for row, image in enumerate(ids) if image in marks}
        model = fit_model(replace(lesson.extended(vectors[readable]), marks=lesson.marks | marked))
        return self._put(msgspec.structs.replace(label, ids=ids), model, marks)

    def _put(self, label: Label, model: CategoryModel, marks: Mapping[str, bool]) -> Version:
        return self._store.models.put(label.keyword, category_model.dump(label, model), summary(label, model), marks)


def training_turn(store: Store) -> FileLock:
    """Held from reading a model's marks to storing the next version, so that no process loses another's."""
    return FileLock(store.path / "training.lock")


def summary(label: Label, model: CategoryModel) -> dict[str, object]:
    lesson = model.lesson
    return {
        "features": label.features,
        "fingerprint": label.fingerprint,
        "images": len(lesson.vectors),
        "bags": len(lesson.bags),
        "guided": lesson.meaning is not None,
        "accepted": int((model.function.decision(lesson.vectors) >= 0).sum()),
        "negatives": len(lesson.negatives),
        "negatives_from": label.negatives_from,
        "marks": len(lesson.marks),
    }


class _Reader:
    """Has the text model read some of these images, and keeps its vectors."""

    def __init__(
        self, meaning: Meaning, images: Sequence[ImageInput], encode: Callable[[Sequence[ImageInput]], np.ndarray]
    ) -> None:
        self._meaning, self._images, self._encode = meaning, images, encode
        self.glances = np.zeros((len(images), len(meaning.vector)), np.float32)

    def __call__(self, rows: Sequence[int]) -> np.ndarray:
        glances = self._encode([self._images[row] for row in rows])
        self.glances[rows] = np.nan_to_num(glances)
        return self._meaning.logits(glances)
