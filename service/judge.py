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
from .scoring.category import CategoryModel
from .scoring.combiner import best_rows, combiner, weighed
from .scoring.consensus import consensus
from .scoring.evidence import best_regions, gather, region_pieces, sense_odds
from .scoring.examples import likeness_pieces
from .scoring.model import Model
from .scoring.query import Query, category_vector, logits, text_vector
from .vectors.image_list import ImageList, is_missing

FAMILIAR_SHARE = 0.05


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


@dataclass(eq=False)
class Judge:
    """Make one for each list. After `scores`, `seen` has the rows that the text model looked at."""

    encoders: Encoders
    images: ImageList
    question: Question
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    regions: np.ndarray = field(default_factory=lambda: np.empty(0))
    familiar_share: float = 1.0
    """Of the images, those that are at all like what the model was taught. Only the effort `fast` needs it."""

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
            scores[self.seen] *= 1 - self._excluded(words)
        return scores

    def best_regions(self) -> dict[int, int]:
        """For each row that the text model saw, its region that fits the words, or else the examples, best."""
        examples = self.question.examples
        if not len(self.seen):
            return {}
        if self.question.category is None and examples:
            if (wholes := self._example_wholes(examples)) is None:
                return {}
            target = wholes.mean(axis=0)
        else:
            target = self.query.vector
        return dict(zip(self.seen.tolist(), best_regions(self.regions, target).tolist(), strict=True))

    @property
    def is_calibrated(self) -> bool:
        """Without the text model, only a model that knows this kind of picture can say where 0.5 lies."""
        model = self.question.model
        return self.question.effort != "fast" or bool(model and model.learned and self.familiar_share > FAMILIAR_SHARE)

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
        learned = model and model.learned
        if learned:
            log_odds = learned.function.decision(vectors)
            if question.effort == "fast":
                self.familiar_share = float(learned.is_familiar(vectors).mean())
        else:
            log_odds = consensus(vectors, np.array(self.images.originals()) != np.arange(len(vectors)))
        has_say = False
        if model and learned and kind.uses_text and question.effort != "fast":
            has_say = self._has_say(learned)
            may_skip = has_say and not model.marks and question.effort != "thorough"
            alone = learned.answers_alone(vectors, log_odds) if may_skip else np.zeros(len(vectors), bool)
            self._look_at(np.flatnonzero(~alone))
            text = log_odds.copy()
            if len(self.seen):
                text[self.seen] = self._from_text()
            log_odds = learned.with_text(log_odds, text) if has_say else text
        if model:
            log_odds = model.with_marks(log_odds, vectors, self._wholes() if self._has_seen_all() else None, has_say)
        if question.effort != "fast" and (question.exclude or question.examples or question.regions):
            self._look_at(np.arange(len(vectors)))
        return log_odds

    def _has_say(self, learned: CategoryModel) -> bool:
        """A guided model counts only for a simple word: its features miss the colour or brand that more words add.

        One that is not guided counts only for a word that the text model does not know.
        """
        return self.query.is_simple if learned.is_guided else not self.query.is_known

    def _has_seen_all(self) -> bool:
        return len(self.seen) == len(self.images)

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
        model = self.question.model
        return model.with_marks(log_odds, self.small, self._wholes()) if model and model.marks else log_odds

    def _excluded(self, words: str) -> np.ndarray:
        """The probability that each seen image shows these words. A mere look-alike fits the query better than them."""
        chances, category = sigmoid(self._log_odds(unwanted := self._query(words))), self.question.category
        if category is None:
            return chances
        both = text_vector(f"{words} {category.word}", self.encoders.base, category.language)
        of_query, of_words, of_both = (
            logits(self.regions, one).max(axis=1) for one in (self.query.vector, unwanted.vector, both)
        )
        return chances * sigmoid(2 * (np.maximum(of_words, of_both - 1) - of_query))

    def _likeness(self) -> np.ndarray:
        examples = self.question.examples
        assert examples
        of_examples = examples.readable(self.encoders.small)
        wanted = self._example_wholes(examples) if self._has_seen_all() else None
        wholes = None if wanted is None else (self._wholes(), wanted)
        return weighed(combiner().likeness, likeness_pieces(self.small, of_examples, wholes))

    def _wholes(self) -> np.ndarray:
        return self.regions[:, 0].astype(np.float32)

    def _example_wholes(self, examples: ImageList) -> np.ndarray | None:
        """None if a store kept one of them without its picture."""
        regions = examples.vectors(self.encoders.base, range(len(examples)))
        return None if is_missing(regions).any() else regions[:, 0].astype(np.float32)

    def _query(self, words: str) -> Query:
        return Query.of(Category(words, language=self.question.language or "en"), self.encoders.base)
