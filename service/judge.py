"""Scores for one list: which encoders look at which images, and how their evidence is put together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..corpus.records import Category
from ..features.encoders import Encoders
from ..mil.calibration import sigmoid
from .feature_sets import feature_set
from .records import Effort, Method
from .scoring.combiner import best_rows, combiner, weighed
from .scoring.consensus import consensus
from .scoring.evidence import best_regions, gather, region_pieces, sense_odds
from .scoring.examples import likeness_pieces
from .scoring.model import Model
from .scoring.query import Query, category_vector
from .vectors.image_list import ImageList, is_missing


@dataclass(frozen=True)
class Question:
    """What a call asks of its images. `category` is None if it has no words."""

    category: Category | None
    model: Model | None = None
    effort: Effort = "balanced"
    exclude: Sequence[str] = ()
    examples: ImageList | None = None
    language: str | None = None
    regions: bool = False

    @property
    def method(self) -> Method:
        if self.model and (self.model.learned or self.model.marks):
            return "model"
        return "consensus" if self.effort == "fast" else "guided"

    @property
    def is_calibrated(self) -> bool:
        return self.effort != "fast" or bool(self.model and self.model.learned)


@dataclass(eq=False)
class Judge:
    """Make one for each list. After `scores`, `seen` has the rows that the text model looked at."""

    encoders: Encoders
    images: ImageList
    question: Question
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    regions: np.ndarray = field(default_factory=lambda: np.empty(0))

    def scores(self) -> np.ndarray:
        """The probability of each row. Rows that can't be read are dropped from `images` first."""
        question = self.question
        learned = question.model and question.model.learned
        if question.effort == "fast" or learned:
            log_odds = self._from_model()
        else:
            self.regions = self.images.readable(self.encoders.base)
            self.seen = np.arange(len(self.images))
            log_odds = self._marked(self._from_text()) if len(self.images) else np.empty(0)
        if not len(self.images):
            return np.empty(0)
        if question.examples:
            log_odds = (log_odds + self._likeness()) / 2 if question.category else self._likeness()
        scores = sigmoid(log_odds)
        for words in question.exclude if len(self.seen) else ():
            scores[self.seen] *= sigmoid(-self._log_odds(self._query(words)))
        return scores

    def best_regions(self) -> dict[int, int]:
        """For each row that the text model saw, its region that fits the words, or else the examples, best."""
        examples = self.question.examples
        if not len(self.seen):
            return {}
        if self.question.category is None and examples:
            target = self._example_wholes(examples).mean(axis=0)
        else:
            target = self.query.vector
        return dict(zip(self.seen.tolist(), best_regions(self.regions, target).tolist(), strict=True))

    @cached_property
    def query(self) -> Query:
        assert self.question.category
        return Query.of(self.question.category, self.encoders.base)

    @cached_property
    def small(self) -> np.ndarray:
        """DINOv2's vector of each row; zeros where there is none."""
        return np.nan_to_num(self.images.vectors(self.encoders.small, range(len(self.images))))

    def _from_model(self) -> np.ndarray:
        """A model answers alone where it is sure of a familiar image. The text model looks at the others."""
        question, model = self.question, self.question.model
        kind = feature_set(model.label.features if model else "dinov2", self.encoders)
        vectors = self.images.readable(kind.encoder)
        if not len(vectors):
            return np.empty(0)
        if kind.encoder is self.encoders.small:
            self.small = vectors
        learned, marks = (model.learned, model.correction) if model else (None, None)
        if learned:
            alone = learned.function.decision(vectors)
        else:
            alone = consensus(vectors, np.array(self.images.originals()) != np.arange(len(vectors)))
        log_odds = marks.correct(alone, vectors) if marks else alone
        if learned is None or question.effort == "fast":
            return log_odds
        if kind.uses_text:
            unsure = ~learned.answers_alone(vectors, log_odds)
            self._look_at(np.flatnonzero(unsure | (question.effort == "thorough")))
        if len(self.seen):
            both = learned.with_text(vectors[self.seen], self._from_text())
            log_odds[self.seen] = marks.correct(both, vectors[self.seen], self._wholes()) if marks else both
        if question.exclude or question.examples or question.regions:
            self._look_at(np.arange(len(vectors)))
        return log_odds

    def _look_at(self, rows: np.ndarray) -> None:
        """A store that kept only other vectors has no picture for the text model, and the model answers alone."""
        regions = self.images.vectors(self.encoders.base, rows)
        found = ~is_missing(regions)
        self.seen, self.regions = rows[found], regions if found.all() else regions[found]

    def _from_text(self) -> np.ndarray:
        """Log odds for the rows in `seen`."""
        category = self.question.category
        if category is None:
            return np.zeros(len(self.seen))
        log_odds = self._log_odds(self.query)
        if self.question.effort == "thorough":
            best = best_rows(log_odds)
            regions = self.images.vectors(self.encoders.large, self.seen[best])
            if (found := ~is_missing(regions)).any():
                pieces = region_pieces(regions[found], category_vector(category, self.encoders.large))
                log_odds[best[found]] = combiner().second_opinion(log_odds[best[found]], pieces)
        return log_odds

    def _log_odds(self, query: Query) -> np.ndarray:
        evidence = gather(query, self.regions, lambda: self.small[self.seen])
        return combiner().log_odds(evidence) + sense_odds(query, self.regions)

    def _marked(self, log_odds: np.ndarray) -> np.ndarray:
        marks = self.question.model and self.question.model.correction
        return marks.correct(log_odds, self.small, self._wholes()) if marks else log_odds

    def _likeness(self) -> np.ndarray:
        examples = self.question.examples
        assert examples
        of_examples = examples.readable(self.encoders.small)
        wholes = (self._wholes(), self._example_wholes(examples)) if len(self.seen) == len(self.images) else None
        return weighed(combiner().likeness, likeness_pieces(self.small, of_examples, wholes))

    def _wholes(self) -> np.ndarray:
        return self.regions[:, 0].astype(np.float32)

    def _example_wholes(self, examples: ImageList) -> np.ndarray:
        return examples.readable(self.encoders.base)[:, 0].astype(np.float32)

    def _query(self, words: str) -> Query:
        return Query.of(Category(words, language=self.question.language or "en"), self.encoders.base)
