"""The use cases of part detectors: train, discover, detect and evaluate. `store.detectors` has their versions.

Every method blocks, so call it in a thread from an event loop, and all may be called from several threads. A training
is cancelled by raising from `progress` or `on_round`; nothing is stored then.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from cachetools import LRUCache

from ...corpus.records import Version, content_id
from ...corpus.storage.layout import checked_name
from ...corpus.store import Store
from ...detector import training
from ...detector.discovery import MIN_PHOTOS, Proposal, discover
from ...detector.labels import read_labels
from ...detector.model import THRESHOLD, Ensemble, PartDetector
from ...detector.montage import montage
from ...detector.photo import Example, Photo, in_parallel
from ...detector.scoring import Curve
from ...detector.selection import Part
from ...detector.self_training import Round
from ...detector.settings import TrainingOptions
from ...errors import InvalidInputError
from ...features.encoders import Encoders
from ...progress import Progress, silent
from ..learn import rank_stored
from ..reranker import Reranker
from . import inputs
from .inputs import Labelled, Loader

RELEVANT = 0.5  # the rerank score from which an image is taken to show the keyword
DISCOVERY_IMAGES = 100
DISCOVERY_SEEDS = 30  # photos whose discovered boxes stand in for labels
_DISCOVERY_UNIT = 448
_DEFAULTS = TrainingOptions()

Box = tuple[float, float, float, float]
"""x, y, width and height, in the pixels of the upright image."""


class Detection(msgspec.Struct, frozen=True):
    """`score` is between 0 and 1, and the detector's threshold is 0.5."""

    bbox: Box
    score: float


class RoundReport(msgspec.Struct, frozen=True):
    """`montage` is a PNG of the parts that the round added. Round 0 is the labels."""

    number: int
    added: int
    total: int
    montage: bytes


class Summary(msgspec.Struct, frozen=True):
    """Stored as each version's `summary`. `rounds` has the number of parts that each round added.

    `cascade_share` is the wavelet cascade's share of the score; the patch tokens have the rest. `unlabelled_parts`
    looked like the part but had no box, and were left out. `validation` is None with a single labelled image.
    """

    options: TrainingOptions
    keyword: str | None
    labels: int
    labelled_images: int
    unlabelled_images: int
    negative_images: int
    unlabelled_parts: int
    rounds: list[int]
    cascade_share: float
    validation: training.Validation | None
    seconds: float


class Evaluation(msgspec.Struct, frozen=True):
    """`auc` is the mean recall over 0 to 1 false detections an image. Precision and recall are at the threshold."""

    ap: float
    auc: float
    precision: float
    recall: float
    images: int
    parts: int


@dataclass(frozen=True)
class Discovered:
    """A recurring part, numbered from 1. `share` of the images show it, and `montage` is a PNG of it."""

    number: int
    share: float
    montage: bytes
    keyword: str
    proposal: Proposal
    photos: list[Photo]


@dataclass(frozen=True)
class Job:
    """What to call a detector, how to train it, and whom to tell."""

    name: str
    options: TrainingOptions = _DEFAULTS
    on_round: Callable[[RoundReport], object] = lambda _: None
    progress: Progress = silent

    def __post_init__(self) -> None:
        checked_name(self.name)


class Detectors:
    """Share one for a store: it keeps the detectors that were used last loaded."""

    def __init__(self, store: Store, encoders: Encoders, reranker: Reranker | None = None) -> None:
        self._store = store
        self._encoders = encoders
        self._reranker = reranker
        self._loaded: LRUCache[str, PartDetector] = LRUCache(16)
        self._lock = threading.Lock()

    def load(self, name: str) -> PartDetector:
        """The current version, or NotFoundError. One that needs another encoder is refused."""
        current = self._store.detectors.current(name)
        with self._lock:
            if current and current.token in self._loaded:
                return self._loaded[current.token]
            version, data = self._store.detectors.load(name)
            encoder = self._encoders.small
            try:
                self._loaded[version.token] = PartDetector.from_bytes(data, encoder, encoder.fingerprint)
            except InvalidInputError as error:
                raise InvalidInputError(f"Can't use {version.name!r}. {error}") from error
            return self._loaded[version.token]

    def detect(
        self, name: str, data: bytes, weak: bool = False, fast: bool = False, zoom: float = 1.0
    ) -> list[Detection]:
        """The parts in an image file's bytes, best first; UnreadableImageError if it is no image.

        `weak` includes those under the threshold. `fast` and `zoom` are as in `PartDetector.detect`.
        """
        rows = self.load(name).detect(data, fast, zoom).tolist()
        return [Detection((x, y, w, h), score) for x, y, w, h, score in rows if weak or score >= THRESHOLD]

    def evaluate(
        self, name: str, labels: Path, part: str | None = None, fast: bool = False, progress: Progress = silent
    ) -> Evaluation:
        detector, images = self.load(name), read_labels(labels, part, name)
        found = in_parallel(
            lambda image: detector.detect(image.path.read_bytes(), fast),
            images,
            lambda done: progress("Detecting", done, len(images)),
        )
        curve = Curve.of([(rows, image.boxes, image.ignored) for rows, image in zip(found, images, strict=True)])
        return Evaluation(curve.average_precision, curve.auc, *curve.at(THRESHOLD), curve.n_images, curve.n_parts)

    def train_from_boxes(self, job: Job, keyword: str, boxes: Mapping[str, Sequence[Box]]) -> Version:
        """From boxes drawn on stored images, by image id and in the stored image's pixels. Stores a new version."""
        labelled = [inputs.drawn_on(self._store, image_id, drawn) for image_id, drawn in boxes.items() if drawn]
        return self._train(job, labelled, self._relevant(keyword, job.progress), keyword)

    def train_from_file(
        self,
        job: Job,
        labels: Path,
        part: str | None = None,
        keyword: str | None = None,
        unlabelled: Path | None = None,
        negatives: Path | None = None,
    ) -> Version:
        """Self-train on the keyword's relevant images, the folder's, and those that the labels list without a box."""
        labelled = inputs.from_labels(read_labels(labels, part, job.name, inputs.MAX_LABELLED))
        pool = self._relevant(keyword, job.progress) if keyword is not None else []
        pool += inputs.from_folder(unlabelled) if unlabelled else []
        pool += [image.load for image in labelled if not len(image.boxes)]
        return self._train(job, labelled, pool, keyword, negatives)

    def discover(self, keyword: str, progress: Progress = silent) -> list[Discovered]:
        """Parts that recur in the keyword's top images, best first. Nothing is stored until one is kept."""
        photos = inputs.decode_some(self._relevant(keyword, progress), DISCOVERY_IMAGES, _DISCOVERY_UNIT)
        if len(photos) < MIN_PHOTOS:
            raise InvalidInputError(f"Only {len(photos)} stored images show {keyword!r}. Crawl or import more.")
        return [
            Discovered(number, proposal.share, _montage(proposal.examples), keyword, proposal, photos)
            for number, proposal in enumerate(discover(photos, self._encoders.small, progress), 1)
        ]

    def keep(self, job: Job, part: Discovered) -> Version:
        """Self-train a detector for a discovered part, from its most typical instances."""
        seeds = part.proposal.examples[:DISCOVERY_SEEDS]
        used = {example.photo for example in seeds}
        pool = [photo for photo in part.photos if photo not in used][: job.options.max_images]
        negatives = self._default_negatives(job, part.keyword, _DISCOVERY_UNIT)
        return self._fit(job, seeds, pool, negatives, _DISCOVERY_UNIT, part.keyword)

    def _relevant(self, keyword: str, progress: Progress) -> list[Loader]:
        """The keyword's stored images that the reranker accepts, best first."""
        progress("Reranking", 0, 1)
        ranked = rank_stored(self._store, self._reranker or Reranker(self._store, self._encoders), keyword)
        progress("Reranking", 1, 1)
        ids = [ranked.images[result.index].id for result in ranked.ranking.results if result.score >= RELEVANT]
        if ids and self._store.image_bytes(ids[:1]) == [None]:
            raise InvalidInputError(f"The store kept only the vectors of {keyword!r}. Store it again with its images.")
        return [inputs.from_store(self._store, image_id) for image_id in ids]

    def _default_negatives(
        self, job: Job, keyword: str | None, max_unit: float, skip: Collection[str] = ()
    ) -> list[Example]:
        stored = inputs.stored_negatives(self._store, keyword or job.name, max_unit, skip)
        return stored + inputs.sample_negatives(max_unit)

    def _train(
        self,
        job: Job,
        labelled: Sequence[Labelled],
        pool: Sequence[Loader],
        keyword: str | None,
        negatives: Path | None = None,
    ) -> Version:
        examples, max_unit = inputs.decode_labelled(labelled)
        known = {content_id(image.load()) for image in labelled if len(image.boxes)}
        photos = inputs.decode_some(pool, job.options.max_images if job.options.rounds else 0, max_unit, known)
        clutter = (
            inputs.given_negatives(negatives, max_unit, known)
            if negatives
            else self._default_negatives(job, keyword, max_unit, known)
        )
        return self._fit(job, examples, photos, clutter, max_unit, keyword)

    def _fit(
        self,
        job: Job,
        examples: Sequence[Example],
        pool: Sequence[Photo],
        negatives: Sequence[Example],
        max_unit: float,
        keyword: str | None,
    ) -> Version:
        start, encoder = time.perf_counter(), self._encoders.small
        labels, added = sum(len(example.boxes) for example in examples), []

        def report(finished: Round[Ensemble]) -> None:
            added.append(len(finished.added))
            job.on_round(RoundReport(len(added), added[-1], labels + sum(added), montage(finished.added)))

        job.on_round(RoundReport(0, labels, labels, _montage(examples)))
        outcome = training.train([*examples, *negatives], pool, encoder, job.options, max_unit, report, job.progress)
        summary = Summary(
            options=job.options,
            keyword=keyword,
            labels=labels,
            labelled_images=len(examples),
            unlabelled_images=len(pool),
            negative_images=len(negatives),
            unlabelled_parts=outcome.unlabelled_parts,
            rounds=added,
            cascade_share=outcome.detector.ensemble.weight,
            validation=outcome.validation,
            seconds=time.perf_counter() - start,
        )
        return self._store.detectors.put(
            job.name, outcome.detector.to_bytes(encoder.fingerprint), msgspec.to_builtins(summary)
        )


def _montage(examples: Sequence[Example]) -> bytes:
    return montage([Part(example.photo, box) for example in examples for box in example.boxes])
