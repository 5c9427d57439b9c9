"""Every change to a keyword's model: training, marks, versions, import and deletion. All take the store's one lock."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from ..corpus.images import prepare
from ..corpus.records import Category, NewImage, Provenance, Version, content_id, normalise
from ..corpus.store import Store, training_turn
from ..errors import BagrankError, InvalidInputError, NotFoundError
from ..features.copies import find_copies
from ..features.encoders import Encoders
from ..mil.smil import Options
from ..progress import Progress, silent
from .feature_sets import feature_set, is_fresh
from .records import Failed, Features, ImageInput, Solver, Stored
from .scoring.marks import Mark
from .scoring.model import Amendment, Label, Model
from .scoring.model_format import dump
from .training import Training
from .vectors.pictures import Pictures
from .versions import Versions, summary


class Models:
    """Fitting happens outside the lock. Under it, a change reads the current version and stores the next."""

    def __init__(self, store: Store, encoders: Encoders, pictures: Pictures, versions: Versions) -> None:
        self._store = store
        self._encoders = encoders
        self._pictures = pictures
        self._versions = versions

    def train(
        self, keyword: str, features: Features = "dinov2", progress: Progress = silent, solver: Solver = "newton"
    ) -> Version:
        """A keyword without bags keeps what its model came with."""
        return self.put_trained(self.fit(self._store.category(keyword), features, progress, solver))

    def fit(
        self, category: Category, features: Features, progress: Progress = silent, solver: Solver = "newton"
    ) -> Model:
        """The model that `train` would store, without its marks."""
        self._trainable(category)
        pages = [[Stored(image) for image in bag.ids] for bag in self._store.bags(category.keyword)]
        earlier = self.current(category.keyword)
        usable = earlier if earlier and earlier.label.features == features and self._is_fresh(earlier) else None
        if pages:
            return self._training(progress, solver).model(category, pages, features, usable)
        if usable:
            return Model(msgspec.structs.replace(usable.label, category=category), usable.learned)
        if earlier and earlier.marks and features != "sift":
            return Model(self._label(category))
        raise InvalidInputError(f"{category.keyword!r} has no images. Crawl or import some first.")

    def put_trained(self, model: Model) -> Version:
        """Store a model of this store's bags, with the marks that the keyword has by now."""
        keyword = model.label.category.keyword
        with self._turn(keyword):
            if self._store.bags(keyword) and not set(model.label.ids) <= set(self._store.members(keyword)):
                raise _deleted(keyword)
            return self._put(replace(model, marks=self._carried_marks(model.label)))

    def feedback(
        self,
        query: str,
        language: str | None,
        right: Sequence[ImageInput],
        wrong: Sequence[ImageInput],
        forget: Sequence[ImageInput] = (),
        others: Sequence[ImageInput] = (),
    ) -> Version:
        """A keyword that has bags and no model is trained first."""
        if not (right or wrong or forget):
            raise InvalidInputError("There are no marks. Name at least one image as right or wrong, or to forget.")
        found = self._store.find(query, language)
        category = self._trainable(found) if found else Category(query, language=language or "en")
        verdicts, new_images = self._verdicts(right, wrong)
        forgotten = [self._id(image) for image in forget]
        if both := verdicts.keys() & forgotten:
            raise InvalidInputError(f"{len(both)} of the images are both marked and to be forgotten. Choose one.")
        before = self.current(category.keyword) if found else None
        first = None if before and self._is_fresh(before) else self._first_model(category, before, bool(found))
        label = (first or before or Model(self._label(category))).label
        inputs = [image.data or b"" if (image := new_images.get(name)) else Stored(name) for name in verdicts]
        about = msgspec.structs.replace(label, category=category)
        marks = _all_marks(verdicts, self._training().marks(about, inputs, list(verdicts.values()), others))
        with self._turn(category.keyword if found else None):
            current = self.current(category.keyword) if self._store.find(query, language) else None
            if unknown := set(forgotten) - set(current.marks if current else ()):
                raise NotFoundError(f"{len(unknown)} of the images to forget have no mark for {query!r}.")
            keyword = category.keyword if found else self._store.claim(category).keyword
            self._store.add_images(keyword, new_images.values())
            if found is None:
                current = self.current(keyword)
            version = self._amend(keyword, current, first, about, marks, forgotten)
            self._store.release_images(keyword, forgotten)
            return version

    def adopt(self, model: Model, keyword: str | None) -> Version:
        """Store a model that was made elsewhere. Where both mark an image, this store's mark counts."""
        wanted = model.label.category
        with self._turn():
            found = self._store.find(keyword or wanted.keyword)
            if keyword or (found and not (found.sense and wanted.sense)):
                category = self._trainable(found) if found else self._store.put_category(keyword or wanted.keyword)
            else:
                category = self._store.claim(msgspec.structs.replace(wanted, bags=0, images=0))
            if wanted.sense and not category.sense and normalise(category.word) == normalise(wanted.word):
                about = {name: getattr(wanted, name) for name in ("language", "sense", "other_senses", "translations")}
                category = self._store.put_category(category.keyword, **about)
            label = msgspec.structs.replace(model.label, category=category)
            return self._put(Model(label, model.learned, {**model.marks, **self._carried_marks(label)}))

    def _amend(
        self,
        keyword: str,
        current: Model | None,
        first: Model | None,
        label: Label,
        marks: Mapping[str, Mark],
        forgotten: list[str],
    ) -> Version:
        base = self._store.models.current(keyword)
        if base and current and self._is_fresh(current):
            if current.label.features != label.features:
                raise BagrankError(f"{keyword!r} was trained on other features meanwhile. Send the marks again.")
            change = Amendment(base.version, marks, [*forgotten, *self._overruled(current.marks, marks)])
            return self._put(change.apply(current), change)
        label = msgspec.structs.replace(label, category=self._store.category(keyword))
        whole = Model(label, first.learned if first else None, self._carried_marks(label))
        return self._put(Amendment(0, marks, forgotten).apply(whole))

    def _first_model(self, category: Category, stale: Model | None, is_stored: bool) -> Model:
        if is_stored and self._store.bags(category.keyword):
            return self.fit(category, stale.label.features if stale else "dinov2")
        return Model(self._label(category))

    def _carried_marks(self, label: Label) -> Mapping[str, Mark]:
        """The keyword's current marks, encoded again if the new model has other features."""
        current = self.current(label.category.keyword)
        if current and current.label.fingerprint == label.fingerprint:
            return current.marks
        verdicts = self._store.models.marks(label.category.keyword)
        marks = self._training().marks(label, list(map(Stored, verdicts)), list(verdicts.values()))
        carried = {image: mark for image, mark in zip(verdicts, marks, strict=True) if mark}
        if lost := len(current.marks.keys() - carried.keys()) if current else 0:
            raise InvalidInputError(
                f"{lost} marks of {label.category.keyword!r} have no stored image, so they can't move to other "
                "features. Keep the model's features, or use another keyword."
            )
        return carried

    def _overruled(self, old: Mapping[str, Mark], new: Mapping[str, Mark]) -> list[str]:
        """The copies of a newly marked picture that were marked the other way."""
        records = [record for record in self._store.images([*new, *(old.keys() - new.keys())]) if record]
        firsts = find_copies(
            [record.signature for record in records], lambda row: self._store.image_bytes([records[row].id])[0]
        )
        pairs = ((one.id, records[first].id) for one, first in zip(records, firsts, strict=True) if first is not None)
        return [
            image
            for image, first in pairs
            if image not in new and first in new and old[image].is_right != new[first].is_right
        ]

    def _verdicts(
        self, right: Sequence[ImageInput], wrong: Sequence[ImageInput]
    ) -> tuple[dict[str, bool], dict[str, NewImage]]:
        """Whether each image is right, by id, and those that the store may lack."""
        verdicts, new = dict[str, bool](), dict[str, NewImage]()
        for is_right, images in ((True, right), (False, wrong)):
            for number, image in enumerate(images, 1):
                if isinstance(image, Stored) and self._store.images([image.id])[0]:
                    name = image.id
                else:
                    prepared = self._prepared(image, f"Image {number} of the {'right' if is_right else 'wrong'} ones")
                    new[name := prepared.record.id] = prepared
                if verdicts.setdefault(name, is_right) != is_right:
                    raise InvalidInputError("An image is marked both right and wrong. Mark each one way.")
        return verdicts, new

    def _prepared(self, image: ImageInput, name: str) -> NewImage:
        source = "" if isinstance(image, bytes | Stored | Failed) else image.name
        try:
            return prepare(self._pictures.read(image), Provenance(source, engine="feedback"))
        except InvalidInputError as error:
            raise InvalidInputError(f"{name}: {error}. No mark was kept.") from error

    def _id(self, image: ImageInput) -> str:
        return image.id if isinstance(image, Stored) else content_id(self._pictures.read(image))

    def _trainable(self, category: Category) -> Category:
        if category.negative:
            raise InvalidInputError(
                f"{category.keyword!r} is stored as negatives, which have no model. Use another keyword."
            )
        return category

    @contextmanager
    def _turn(self, keyword: str | None = None) -> Iterator[None]:
        """The lock. With a `keyword`, also make sure that it was not deleted while the change was prepared."""
        with training_turn(self._store.path):
            if keyword and self._store.find(keyword) is None:
                raise _deleted(keyword)
            yield

    def current(self, keyword: str) -> Model | None:
        """None also for a damaged one, so that training can replace it. The store has its marks' images."""
        version = self._store.models.current(keyword)
        try:
            return self._versions.load(version) if version else None
        except BagrankError:
            return None

    def _put(self, model: Model, change: Amendment | None = None) -> Version:
        """The store holds on to the marked images that it has. An imported model's marks have none."""
        stored = zip(model.marks.items(), self._store.images(list(model.marks)), strict=True)
        held = {image: mark.is_right for (image, mark), record in stored if record}
        return self._store.models.put(model.label.category.keyword, dump(change or model), summary(model), held)

    def _label(self, category: Category) -> Label:
        return Label(category, "dinov2", feature_set("dinov2", self._encoders).encoder.fingerprint)

    def _is_fresh(self, model: Model) -> bool:
        return is_fresh(model.label, self._encoders)

    def _training(self, progress: Progress = silent, solver: Solver = "newton") -> Training:
        return Training(self._encoders, self._pictures, self._store, progress, Options(solver=solver))


def _all_marks(verdicts: Mapping[str, bool], marks: Sequence[Mark | None]) -> dict[str, Mark]:
    encoded = {image: mark for image, mark in zip(verdicts, marks, strict=True) if mark}
    if len(encoded) < len(verdicts):
        raise InvalidInputError("A marked image was stored without its picture. Send its file. No mark was kept.")
    return encoded


def _deleted(keyword: str) -> NotFoundError:
    return NotFoundError(f"{keyword!r} was deleted or replaced meanwhile, so nothing was stored. Try again.")
