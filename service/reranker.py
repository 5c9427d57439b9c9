"""The use cases that every front shares: rerank, train and take feedback."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from PIL import Image
from threadpoolctl import threadpool_limits

from ..corpus.records import Version
from ..corpus.store import Store
from ..errors import InvalidInputError
from ..features.encoders import Encoders, ImageEncoder
from ..features.signature import duplicate_of
from ..progress import Progress, silent
from .feature_sets import feature_set, is_fresh
from .model_files import ModelFolder, read_model, stale
from .models import Trainer
from .records import Effort, Failed, Features, ImageInput, Method, Ranking, Result, Stored, check_request
from .scoring import category_model
from .scoring.background import background
from .scoring.category_model import CategoryModel, Label
from .scoring.judging import Budget, Judgement, consensus, guided, read_budget
from .scoring.meaning import THRESHOLD, Meaning
from .vectors.pictures import Decoded, Pictures
from .vectors.pool import Encoded

LOADED_MODELS = 64
CHEAP_LIST = 250


class _Loaded(NamedTuple):
    version: Version
    label: Label
    model: CategoryModel
    encoder: ImageEncoder


class Reranker:
    """Synchronous and thread-safe. Without a store, it serves the models of a folder, or none."""

    def __init__(self, store: Store | None, encoders: Encoders, models: ModelFolder | None = None) -> None:
        self.store = store
        self.encoders = encoders
        self.models = models
        self.pictures = Pictures(store, encoders.settings)
        self._loaded = LRUCache[str, _Loaded](LOADED_MODELS)
        self._lock = threading.Lock()
        self._meanwhile = ThreadPoolExecutor(1, "text")
        self._rebuilding = threading.Lock()
        threadpool_limits(1, "blas")  # the matrices are small, and BLAS threads that spin would slow the encoders

    def load(self, text: bool = True) -> None:
        """Load the encoders now instead of in the first call."""
        blank = Image.new("RGB", (16, 16))
        self.encoders.small.encode(blank)
        if text:
            self.encoders.glance.encode(blank)
            self.encoders.text("")
            _ = background().anchors

    def rerank(
        self,
        query: str,
        images: Sequence[ImageInput],
        *,
        effort: Effort = "balanced",
        language: str | None = None,
        push_down_duplicates: bool = False,
        exclude: Sequence[str] = (),
        like: Sequence[ImageInput] = (),
        diverse: bool = False,
        use_model: bool = True,
        regions: bool = False,
        cancel: threading.Event | None = None,
    ) -> Ranking:
        """Raises CancelledCallError once `cancel` is set. An image that can't be read comes last, with its reason."""
        check_request(query, len(images), effort, exclude, len(like))
        start = time.perf_counter()
        version = self._find(query, language)
        loaded = version and self._load(version)
        if not loaded and effort != "fast" and images:  # remembered by the encoders, and ready when it is needed
            self._meanwhile.submit(Meaning.of, query, self.encoders)
        decoded: Decoded | None = {} if not loaded and effort == "balanced" else None
        encoded = self.pictures.encode(loaded.encoder if loaded else self.encoders.small, images, cancel, decoded)
        return self._rank(query, _List(images, encoded, decoded), loaded, effort, push_down_duplicates, cancel, start)

    def rerank_if_cheap(
        self,
        query: str,
        images: Sequence[ImageInput],
        *,
        effort: Effort = "balanced",
        language: str | None = None,
        push_down_duplicates: bool = False,
        exclude: Sequence[str] = (),
        like: Sequence[ImageInput] = (),
        diverse: bool = False,
        use_model: bool = True,
        regions: bool = False,
    ) -> Ranking | None:
        """As `rerank`, if stored vectors and a loaded model can answer at once; else None."""
        check_request(query, len(images), effort, exclude, len(like))
        start = time.perf_counter()
        ids = [image.id for image in images if isinstance(image, Stored)]
        if effort == "thorough" or len(images) > CHEAP_LIST or len(ids) < len(images):
            return None
        version = self._find(query, language) if self.store else None
        with self._lock:
            loaded = version and self._loaded.get(version.token)
        if not loaded or loaded.model.is_thin or loaded.label.features != "dinov2":
            return None
        encoded = [item for item in self.pictures.stored(loaded.encoder, ids) if item is not None]
        if len(encoded) < len(images):
            return None
        return self._rank(query, _List(images, encoded), loaded, effort, push_down_duplicates, None, start)

    def train(self, keyword: str, features: Features = "dinov2", progress: Progress = silent) -> Version:
        """A new version from the keyword's bags and marks."""
        return self._trainer().train(keyword, features, progress)

    def train_all(
        self, keywords: Sequence[str], features: Features = "dinov2", progress: Progress = silent
    ) -> Iterator[tuple[str, Version | InvalidInputError]]:
        """Each keyword with its new version, or the reason that it has none."""
        for done, keyword in enumerate(keywords, 1):
            try:
                yield keyword, self.train(keyword, features, progress)
            except InvalidInputError as error:
                yield keyword, error
            progress("Keywords", done, len(keywords))

    def feedback(
        self,
        query: str,
        right: Sequence[ImageInput],
        wrong: Sequence[ImageInput],
        *,
        others: Sequence[ImageInput] = (),
        forget: Sequence[ImageInput] = (),
        language: str | None = None,
    ) -> Version:
        """Store the marked images, and make a new version with them. `others` is the rest of the list."""
        check_request(query, len(right) + len(wrong) + len(others))
        found = self.store and self.store.find(query, language)
        return self._trainer().feedback(found.keyword if found else query, right, wrong, others)

    def import_model(self, file: Path, keyword: str | None = None) -> Version:
        """Add an exported model as a new version of its keyword, or of `keyword`."""
        label, model = read_model(file)
        if not is_fresh(label, self.encoders):
            raise stale(str(file), label)
        return self._trainer().adopt(label, model, keyword)

    def encode_stored(self, ids: Sequence[str]) -> None:
        """Store the vectors that training will need."""
        for encoder in (self.encoders.small, self.encoders.glance):
            self.pictures.encode(encoder, list(map(Stored, ids)))

    def weights(self, keyword: str) -> dict[str, float]:
        """Each image's weight within its bag, in the current model."""
        version = self._find(keyword, None)
        loaded = version and self._load(version)
        return dict(zip(loaded.label.ids, loaded.model.weights.tolist(), strict=True)) if loaded else {}

    def _trainer(self) -> Trainer:
        if self.store is None or self.store.readonly:
            raise InvalidInputError("Training needs a store that can be written. Use a server or command that has one.")
        return Trainer(self.store, self.encoders, self.pictures)

    def _find(self, query: str, language: str | None) -> Version | None:
        if self.models:
            return self.models.find(query, language)
        category = self.store and self.store.find(query, language)
        return self.store.models.current(category.keyword) if self.store and category else None

    def _load(self, version: Version) -> _Loaded:
        with self._lock:
            if loaded := self._loaded.get(version.token):
                return loaded
        source = self.models or (self.store and self.store.models)
        assert source is not None
        version, data = source.load(version.name, version.version)
        label, model = category_model.parse(data, f"The model of {version.name!r}")
        encoder = feature_set(label.features, self.encoders).encoder
        if not is_fresh(label, self.encoders):
            return self._load(self._rebuild(version, label))
        with self._lock:
            loaded = self._loaded[version.token] = _Loaded(version, label, model, encoder)
        return loaded

    def _rebuild(self, version: Version, label: Label) -> Version:
        if self.store is None or self.store.readonly or not self.store.members(version.name):
            raise stale(f"The model of {version.name!r}", label)
        with self._rebuilding:
            current = self.store.models.current(version.name)
            return current if current and current.token != version.token else self.train(version.name, label.features)

    def _rank(
        self,
        query: str,
        images: "_List",
        loaded: _Loaded | None,
        effort: Effort,
        push_down_duplicates: bool,
        cancel: threading.Event | None,
        start: float,
    ) -> Ranking:
        encoded_at = time.perf_counter()
        method: Method = "model" if loaded else "consensus" if effort == "fast" else "guided"
        if not images.readable:
            scores, reads = np.empty(0), 0
        elif method == "consensus":
            scores, reads = consensus(images.vectors, np.array([copy is not None for copy in images.copies])), 0
        else:
            judgement = self._judge(query, images, loaded, effort, cancel)
            scores, reads = judgement.scores(), judgement.reads
        results = images.results(scores, push_down_duplicates)
        seconds = {"encode": encoded_at - start, "rank": time.perf_counter() - encoded_at}
        version = loaded.version.version if loaded else None
        return Ranking(query, method, method != "consensus", results, version, reads, seconds)

    def _judge(
        self, query: str, images: "_List", loaded: _Loaded | None, effort: Effort, cancel: threading.Event | None
    ) -> Judgement:
        is_thin = loaded is not None and loaded.model.is_thin and effort != "fast"
        if loaded and effort != "thorough" and not is_thin:
            return loaded.model.judge(images.vectors)
        meaning = Meaning.of(loaded.label.keyword if loaded else query, self.encoders)
        reader = self.encoders.stock if effort == "thorough" else self.encoders.glance

        def read(rows: Sequence[int]) -> np.ndarray:
            chosen = [images.inputs[row] for row in rows]
            return meaning.logits(self.pictures.matrix(reader, chosen, cancel, decoded=images.decoded))

        count = len(images.inputs)
        if loaded and not is_thin:
            return loaded.model.second_opinion(images.vectors, read(range(count)) - THRESHOLD)
        budget = Budget(count, count) if effort == "thorough" else read_budget(count)
        judgement = guided(images.vectors, meaning, read, budget)
        return loaded.model.correct(images.vectors, judgement) if loaded else judgement


class _List:
    """The images of a call that could be read, and the way back to their places in it."""

    def __init__(
        self, images: Sequence[ImageInput], encoded: Sequence[Encoded | Failed], decoded: Decoded | None = None
    ) -> None:
        self.decoded = decoded
        self._failed = [
            Result(place, 0.0, item.reason) for place, item in enumerate(encoded) if isinstance(item, Failed)
        ]
        good = {place: item for place, item in enumerate(encoded) if isinstance(item, Encoded)}
        self.readable = list(good)
        self.inputs = [images[place] for place in good]
        self.vectors = np.array([item.vector for item in good.values()])
        self.copies = duplicate_of([item.signature for item in good.values()])

    def results(self, scores: np.ndarray, push_down_duplicates: bool) -> list[Result]:
        places, copies, values = self.readable, self.copies, scores.tolist()
        order = np.argsort(-scores, kind="stable").tolist()
        if push_down_duplicates:
            order.sort(key=lambda row: copies[row] is not None)
        return [
            *(
                Result(places[row], values[row], None, None if (c := copies[row]) is None else places[c])
                for row in order
            ),
            *self._failed,
        ]
