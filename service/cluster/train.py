"""Training on Ray. A worker gets the slice of the store that one keyword needs, and runs the local code on a copy."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import asdict

from ...corpus.records import Bag, Category, NewImage, Version
from ...corpus.store import Store
from ...errors import BagrankError
from ...features.encoders import Encoders
from ...features.settings import EncoderSettings
from ...progress import Progress, silent
from ...settings import load
from ..feature_sets import feature_set
from ..models import OTHER_SEARCHES, training_turn
from ..records import Features
from ..reranker import Reranker
from .ingest import TRIES, RayError, connected, explained, ray


class _Slice(NamedTuple):
    category: Category
    bags: list[Bag]
    marks: dict[str, bool]
    model: bytes | None
    sample: dict[str, list[str]]
    images: list[NewImage]


class _Trained(NamedTuple):
    model: bytes
    summary: dict[str, Any]
    newly_encoded: list[NewImage]


class _Copy(Store):
    """Holds one slice, and answers with the sample of negatives that the whole store gave."""

    sample: dict[str, list[str]]

    def sample_others(self, keyword: str, limit: int) -> dict[str, list[str]]:
        return self.sample


def train_all(
    store: Store, keywords: Sequence[str], address: str, features: Features = "dinov2", progress: Progress = silent
) -> Iterator[tuple[str, Version | BagrankError]]:
    """Each keyword with its new version or its error, as they finish. Only this process writes to the store."""
    encoders = Encoders()
    kind = feature_set(features, encoders)
    needed = {kind.encoder.fingerprint, *([encoders.glance.fingerprint] if kind.uses_text else [])}
    with connected(address) as cores:
        task: Any = ray.remote(num_cpus=1, max_retries=TRIES)(_train)
        waiting, running, done = iter(keywords), {}, 0

        def submit(keyword: str) -> None:
            part = _cut(store, keyword, needed)
            running[task.remote(part, features)] = keyword, part.marks

        while True:
            for keyword in islice(waiting, 2 * cores - len(running)):
                submit(keyword)
            progress("Keywords", done, len(keywords))
            if not running:
                return
            (ready,), _ = ray.wait(list(running))
            keyword, marks = running.pop(ready)
            try:
                outcome = _commit(store, keyword, marks, ray.get(ready))
            except RayError as error:
                outcome = explained(error)
            if outcome is None:
                submit(keyword)
            else:
                done += 1
                yield keyword, outcome


def _cut(store: Store, keyword: str, needed: set[str]) -> _Slice:
    """An image's bytes travel only if a vector is missing."""
    category, bags, marks = store.category(keyword), store.bags(keyword), store.models.marks(keyword)
    sample = store.sample_others(keyword, OTHER_SEARCHES)
    ids = [*store.members(keyword), *(image for images in sample.values() for image in images)]
    model = store.models.load(keyword)[1] if store.models.current(keyword) else None
    return _Slice(category, bags, marks, model, sample, store.packed_images(ids, needed))


def _commit(store: Store, keyword: str, marks: dict[str, bool], trained: _Trained) -> Version | None:
    """None if marks came in meanwhile, which this model would lose."""
    store.add_vectors(trained.newly_encoded)
    with training_turn(store):
        unchanged = store.models.marks(keyword) == marks
        return store.models.put(keyword, trained.model, trained.summary, marks) if unchanged else None


@cache
def _encoders() -> Encoders:
    return Encoders(load(EncoderSettings, threads=1))


def _train(part: _Slice, features: Features) -> _Trained:
    keyword = part.category.keyword
    with tempfile.TemporaryDirectory() as folder:
        opened = Store.open(folder)
        try:
            copy = _Copy(opened.database, readonly=False)
            copy.sample = part.sample
            about: dict[str, Any] = asdict(part.category) | {"bags": 0, "images": 0}
            copy.put_category(about.pop("keyword"), **about)
            copy.add_images(keyword, part.images)
            for bag in part.bags:
                copy.add_bag(keyword, bag)
            if part.model:
                copy.models.put(keyword, part.model, {}, part.marks)
            Reranker(copy, _encoders()).train(keyword, features)
            version, model = copy.models.load(keyword)
            sent = [image.record.id for image in part.images if image.data is not None]
            return _Trained(model, version.summary, copy.packed_images(sent, set()))
        finally:
            opened.close()
