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
from ..records import Features, Solver
from ..reranker import Reranker
from ..scoring.model import Model
from ..scoring.model_format import dump, parse
from ..training import OTHER_SEARCHES
from .connection import connected, ray
from .ingest import TRIES, RayError, explained


class _Slice(NamedTuple):
    category: Category
    bags: list[Bag]
    model: bytes | None
    sample: dict[str, list[str]]
    images: list[NewImage]


class _Trained(NamedTuple):
    model: bytes
    newly_encoded: list[NewImage]


class _Copy(Store):
    """Holds one slice, and answers with the sample of negatives that the whole store gave."""

    sample: dict[str, list[str]]

    def sample_others(self, keyword: str, limit: int) -> dict[str, list[str]]:
        return self.sample


def train_all(
    store: Store,
    keywords: Sequence[str],
    address: str,
    features: Features = "dinov2",
    progress: Progress = silent,
    solver: Solver = "newton",
) -> Iterator[tuple[str, Version | BagrankError]]:
    """Each keyword with its new version or its error, as they finish. Only this process writes to the store."""
    encoders = Encoders()
    reranker = Reranker(store, encoders)
    kind = feature_set(features, encoders)
    needed = {kind.encoder.fingerprint, *([encoders.base.fingerprint] if kind.uses_text else [])}
    with connected(address) as cores:
        task: Any = ray.remote(num_cpus=1, max_retries=TRIES)(_train)
        waiting, running, done = iter(keywords), {}, 0

        def submit(keyword: str) -> None:
            running[task.remote(_cut(reranker, store, keyword, needed), features, solver)] = keyword

        while True:
            for keyword in islice(waiting, 2 * cores - len(running)):
                submit(keyword)
            progress("Keywords", done, len(keywords))
            if not running:
                return
            (ready,), _ = ray.wait(list(running))
            try:
                outcome = _commit(reranker, store, ray.get(ready))
            except RayError as error:
                outcome = explained(error)
            except BagrankError as error:
                outcome = error
            done += 1
            yield running.pop(ready), outcome


def _cut(reranker: Reranker, store: Store, keyword: str, needed: set[str]) -> _Slice:
    """An image's bytes travel only if a vector is missing."""
    category, bags, earlier = store.category(keyword), store.bags(keyword), reranker.changes().current(keyword)
    sample = store.sample_others(keyword, OTHER_SEARCHES)
    ids = [*store.members(keyword), *(image for images in sample.values() for image in images)]
    return _Slice(category, bags, earlier and dump(earlier), sample, store.packed_images(ids, needed))


def _commit(reranker: Reranker, store: Store, trained: _Trained) -> Version:
    store.add_vectors(trained.newly_encoded)
    model = parse(trained.model, "The trained model")
    assert isinstance(model, Model)
    return reranker.changes().put_trained(model)


@cache
def _encoders() -> Encoders:
    return Encoders(load(EncoderSettings, threads=1))


def _train(part: _Slice, features: Features, solver: Solver) -> _Trained:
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
                copy.models.put(keyword, part.model, {})
            model = Reranker(copy, _encoders()).changes().fit(part.category, features, solver=solver)
            sent = [image.record.id for image in part.images if image.data is not None]
            return _Trained(dump(model), copy.packed_images(sent, set()))
        finally:
            opened.close()
