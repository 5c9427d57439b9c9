"""From labelled, unlabelled and negative photos to a finished detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from ..progress import Progress, silent
from .boxes import intersections, sides
from .cascade_training import train_cascade
from .model import Ensemble, PartDetector, fuse
from .photo import Example, Photo, Shape, TokenEncoder, in_parallel
from .scoring import Curve
from .selection import costs_for
from .self_training import Bars, Round, self_train
from .settings import TrainingOptions
from .tokens import grid_for, train_tokens

_UNTESTED = Bars(0.35, 0.4, 0.45)  # for one labelled photo, which leaves none to hold out
# Shares of a typical part's score. The cascade's clutter comes closer to that than the tokens' does.
_PROBABLE, _CERTAIN_FOR_CASCADE = 0.65, 0.95


class Validation(msgspec.Struct, frozen=True):
    """Measured on labelled photos that were held out in turn. Precision and recall are at the threshold."""

    average_precision: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Outcome:
    """`unlabelled_parts` counts what looked like the part, but had no box, in the labelled and negative photos."""

    detector: PartDetector
    validation: Validation | None
    unlabelled_parts: int


@dataclass(frozen=True)
class HeldOut:
    """For each example, what the two detectors found in it when they were trained without it."""

    examples: Sequence[Example]
    wavelet: Sequence[np.ndarray]
    tokens: Sequence[np.ndarray]

    def detections(self, weight: float) -> Sequence[np.ndarray]:
        if weight in (0, 1):
            return self.wavelet if weight else self.tokens
        return [fuse(*pair, weight) for pair in zip(self.wavelet, self.tokens, strict=True)]

    def curve(self, weight: float) -> Curve:
        pairs = zip(self.detections(weight), self.examples, strict=True)
        return Curve.of([(found, example.boxes, example.ignored) for found, example in pairs])

    def bars(self, weight: float) -> Bars:
        curve = self.curve(weight)
        if not curve.right.any():
            return _UNTESTED
        typical = float(np.median(curve.scores[curve.right]))
        threshold, certain = curve.best_threshold(), typical * (_CERTAIN_FOR_CASCADE if weight == 1 else _PROBABLE)
        return Bars(threshold, max(threshold, _PROBABLE * typical), max(certain, 0.2))


@dataclass(frozen=True)
class Recipe:
    """How to fit detectors of one part."""

    shape: Shape
    encoder: TokenEncoder
    options: TrainingOptions

    def fit(self, examples: Sequence[Example], weight: float, both: bool = False) -> Ensemble:
        """Train the members that have a share of the score or, with `both`, all that the method has."""
        method, mirror, seed = self.options.method, self.options.mirror, self.options.seed
        wavelet = tokens = None
        if method != "tokens" and (both or weight > 0):
            wavelet = train_cascade(examples, self.shape, mirror, seed)
        if method != "wavelet" and (both or weight < 1):
            tokens = train_tokens(examples, self.shape, self.encoder, mirror, seed)
        return Ensemble(wavelet, tokens, weight)

    def hold_out(self, examples: Sequence[Example], guessed: Sequence[Example] = ()) -> HeldOut | None:
        """Cross-validate over the examples. `guessed` photos are trained on in every fold."""
        n_labelled = sum(len(example.boxes) > 0 for example in examples)
        if n_labelled < 2:
            return None
        n_folds = 2 if n_labelled >= 16 else min(n_labelled, 4)
        ordered = sorted(examples, key=lambda example: not len(example.boxes))

        def fold(number: int) -> list[list[np.ndarray]]:
            rest = [example for index, example in enumerate(ordered) if index % n_folds != number]
            ensemble = self.fit([*rest, *guessed], 0, both=True)
            members = ensemble.wavelet, ensemble.tokens
            return [
                [member.detect(example.photo) if member else np.empty((0, 5)) for member in members]
                for example in ordered[number::n_folds]
            ]

        folds = in_parallel(fold, range(n_folds))
        found = [folds[index % n_folds][index // n_folds] for index in range(len(ordered))]
        return HeldOut(ordered, [pair[0] for pair in found], [pair[1] for pair in found])

    def weigh(self, held_out: HeldOut | None) -> float:
        """The cascade's share of the score follows its held-out AP against the tokens'. A small share becomes none."""
        if self.options.method != "combined" or held_out is None:
            return float(self.options.method == "wavelet")
        wavelet, tokens = (held_out.curve(weight).average_precision ** 4 + 1e-9 for weight in (1, 0))
        share = wavelet / (wavelet + 1.5 * tokens)
        return 0.0 if share < 0.12 else min(share, 0.8)


def _ignore_unlabelled(held_out: HeldOut, weight: float) -> tuple[list[Example], int]:
    """A held-out detection that scores like a labelled part, away from all boxes, is most likely an unlabelled one."""
    certain, examples, count = held_out.bars(weight).certain, [], 0
    for example, found in zip(held_out.examples, held_out.detections(weight), strict=True):
        marked = np.vstack([example.boxes, example.ignored])
        apart = (intersections(found, marked) < 0.25 * np.minimum.outer(sides(found), sides(marked)) ** 2).all(axis=1)
        suspects = found[apart & (found[:, 4] >= certain), :4]
        examples.append(replace(example, ignored=np.vstack([example.ignored, suspects])))
        count += len(suspects)
    return examples, count


@threadpool_limits.wrap(1, "blas")  # the matrices are small, and the work is shared out by photo and by fold
def train(
    examples: Sequence[Example],
    pool: Sequence[Photo],
    encoder: TokenEncoder,
    options: TrainingOptions,
    max_unit: float,
    on_round: Callable[[Round[Ensemble]], None] = lambda _: None,
    progress: Progress = silent,
) -> Outcome:
    """`examples` are the labelled and the negative photos, and `pool` those that probably show the part somewhere."""
    recipe = Recipe(Shape.of(examples), encoder, options)
    pool = pool if options.rounds else []
    if options.method != "wavelet":
        photos, grid = [*(example.photo for example in examples), *pool], grid_for(recipe.shape)
        in_parallel(
            lambda photo: len(photo.tokens(encoder, grid)), photos, lambda done: progress("Encoding", done, len(photos))
        )
    progress("Checking the labels", 0, 1)
    held_out, suspects = recipe.hold_out(examples), 0
    if held_out:
        examples, suspects = _ignore_unlabelled(held_out, recipe.weigh(held_out))
        poisoned = suspects > sum(len(example.boxes) for example in examples) / 5
        held_out = recipe.hold_out(examples) if poisoned else replace(held_out, examples=examples)
    weight = recipe.weigh(held_out)
    ensemble, guessed = recipe.fit(examples, weight, both=True), []
    progress("Checking the labels", 1, 1)

    costs, bars = costs_for(options.metric, recipe.shape, encoder), held_out.bars(weight) if held_out else _UNTESTED
    rounds = self_train(ensemble, lambda known: recipe.fit(known, weight), examples, pool, costs, bars)
    for number, finished in enumerate(islice(rounds, options.rounds), 1):
        ensemble, guessed = finished.detector, finished.guessed
        on_round(finished)
        progress("Self-training", number, options.rounds)
    if guessed:
        progress("Choosing the threshold", 0, 1)
        held_out = recipe.hold_out(examples, guessed)
        if options.method == "combined" and ensemble.wavelet is None:
            ensemble = replace(ensemble, wavelet=recipe.fit([*examples, *guessed], 1).wavelet)
        ensemble = replace(ensemble, weight=recipe.weigh(held_out))
        progress("Choosing the threshold", 1, 1)
    return _finish(ensemble, held_out, max_unit, suspects)


def _finish(ensemble: Ensemble, held_out: HeldOut | None, max_unit: float, suspects: int) -> Outcome:
    if held_out is None:
        return Outcome(PartDetector(ensemble, _UNTESTED.threshold, _UNTESTED.threshold, max_unit), None, suspects)
    threshold, fast_threshold = (held_out.bars(weight).threshold for weight in (ensemble.weight, 1))
    curve = held_out.curve(ensemble.weight)
    validation = Validation(curve.average_precision, *curve.at(threshold))
    return Outcome(PartDetector(ensemble, threshold, fast_threshold, max_unit), validation, suspects)
