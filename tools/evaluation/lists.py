"""Reranked lists against their labels, beside the order as returned and zero-shot SigLIP 2."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

import msgspec
import numpy as np

from ...mil.metrics import average_precision, ndcg, precision_at, precision_at_recall
from ...progress import Progress, silent
from ...service.records import CUT, Effort, Method
from ...service.reranker import Reranker
from ...service.scoring.query import text_vector
from .labelled_lists import LabelledList
from .report import Judged, Report, Table, curves, percent, worst_mistakes
from .scoring import contents, scores_in_order, vectors_of

WORST_LISTS = 10

RANKERS = {"as_returned": "As returned", "zero_shot": "Zero-shot SigLIP 2", "bagrank": "bagrank"}
MEASURES: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray], float]]] = {
    "ap": ("Average precision", average_precision),
    "precision_at_15_recall": ("Precision at 15% recall", partial(precision_at_recall, recall=0.15)),
    "precision_at_100": ("Precision at 100", partial(precision_at, k=100)),
    "ndcg": ("nDCG", ndcg),
}

Measures = dict[str, dict[str, float]]
"""By ranker, then by measure. Empty where nothing is relevant."""


class ListResult(msgspec.Struct, frozen=True):
    suite: str
    query: str
    method: Method
    images: int
    unreadable: int
    reads: int
    measures: Measures


class Cut(msgspec.Struct, frozen=True):
    """Our scores at 0.5, over all images of a suite. `accepted` is the share of them that reach it."""

    accepted: float
    precision: float | None
    recall: float | None


class SuiteResult(msgspec.Struct, frozen=True):
    lists: int
    reads: float
    measures: Measures
    cut: Cut


class ListsResult(msgspec.Struct, frozen=True):
    """`mean` is the mean of the suites' means, and `mean_ap` our AP in it."""

    effort: Effort
    mean_ap: float | None
    mean: Measures
    suites: dict[str, SuiteResult]
    lists: list[ListResult]


def evaluate_lists(
    reranker: Reranker,
    lists: Sequence[LabelledList],
    effort: Effort = "balanced",
    zero_shot: bool = True,
    progress: Progress = silent,
) -> tuple[ListsResult, Report]:
    """Rankers see the pixels, the order and the query. An unreadable image stays in its list, and ranks last."""
    peers = {"as_returned": [-np.arange(len(one.images), dtype=float) for one in lists]}
    if zero_shot:
        peers["zero_shot"] = _zero_shot(reranker, lists, progress)
    results, judged = [], []
    for index, one in enumerate(lists):
        ranking = reranker.rerank(one.query, contents(reranker, one.images), effort=effort, language=one.language)
        scores = {name: peer[index] for name, peer in peers.items()} | {"bagrank": scores_in_order(ranking)}
        judged.append({name: Judged(one.images, np.array(one.relevant), values) for name, values in scores.items()})
        unreadable = sum(result.error is not None for result in ranking.results)
        measures = _measure(judged[-1]) if any(one.relevant) else {}
        results.append(
            ListResult(one.suite, one.query, ranking.method, len(one.images), unreadable, ranking.reads, measures)
        )
        progress("Reranking", index + 1, len(lists))
    suites = {}
    for suite in dict.fromkeys(one.suite for one in lists):
        rows = [index for index, one in enumerate(lists) if one.suite == suite]
        reads, measures = fmean(results[row].reads for row in rows), _mean([results[row].measures for row in rows])
        suites[suite] = SuiteResult(len(rows), reads, measures, _cut(_pooled([judged[row]["bagrank"] for row in rows])))
    mean = _mean([suite.measures for suite in suites.values()])
    result = ListsResult(effort, mean["bagrank"]["ap"] if mean else None, mean, suites, results)
    return result, _report(result, judged)


def _zero_shot(reranker: Reranker, lists: Sequence[LabelledList], progress: Progress) -> list[np.ndarray]:
    """Cosines with bagrank's own vector of the words. Lists with nothing relevant are not measured, or encoded."""
    files = [image for one in lists if any(one.relevant) for image in one.images]
    vectors = vectors_of(reranker, reranker.encoders.stock, files, "Zero-shot SigLIP 2", progress)
    texts = [text_vector(one.query, reranker.encoders.base, one.language) for one in lists]
    return [
        np.array([vectors[image] @ text if image in vectors else -1.0 for image in one.images])
        for one, text in zip(lists, texts, strict=True)
    ]


def _measure(rankings: dict[str, Judged]) -> Measures:
    return {
        ranker: {name: measure(one.relevant, one.scores) for name, (_, measure) in MEASURES.items()}
        for ranker, one in rankings.items()
    }


def _mean(parts: Sequence[Measures]) -> Measures:
    measured = [part for part in parts if part]
    rankers = measured[0] if measured else ()
    return {ranker: {name: fmean(part[ranker][name] for part in measured) for name in MEASURES} for ranker in rankers}


def _pooled(rankings: Sequence[Judged]) -> Judged:
    images, relevant, scores = zip(*rankings, strict=True)
    return Judged([image for part in images for image in part], np.concatenate(relevant), np.concatenate(scores))


def _cut(judged: Judged) -> Cut:
    accepted, relevant = judged.scores >= CUT, judged.relevant
    precision = float(relevant[accepted].mean()) if accepted.any() and relevant.any() else None
    return Cut(float(accepted.mean()), precision, float(accepted[relevant].mean()) if relevant.any() else None)


def _tables(result: ListsResult) -> list[Table]:
    measured = [*((name, suite.measures) for name, suite in result.suites.items()), ("Mean", result.mean)]
    tables = [
        Table(
            title,
            ("Suite", *(RANKERS[ranker] for ranker in result.mean)),
            [(suite, *(f"{values[name]:.4f}" for values in part.values())) for suite, part in measured if part],
        )
        for name, (title, _) in MEASURES.items()
        if result.mean
    ]
    rows = [
        (name, suite.lists, f"{suite.reads:.1f}", *(percent(share, 1) for share in msgspec.structs.astuple(suite.cut)))
        for name, suite in result.suites.items()
    ]
    columns = ("Suite", "Lists", "Reads a list", "Accepted", "Precision", "Recall")
    return [*tables, Table(f"bagrank's scores, cut at {CUT}", columns, rows)]


def _report(result: ListsResult, judged: Sequence[dict[str, Judged]]) -> Report:
    methods = [one.method for one in result.lists]
    counts = ", ".join(f"{method} {methods.count(method)}" for method in dict.fromkeys(methods))
    notes = [f"Effort {result.effort}; lists by method: {counts}."]
    if "consensus" in methods:
        notes.append("Consensus scores are not calibrated, so the cut says little about them.")
    if unreadable := sum(one.unreadable for one in result.lists):
        notes.append(f"Images that can't be read, and so rank last: {unreadable}.")
    plots = []
    for suite in result.suites:
        parts = [
            rankings for one, rankings in zip(result.lists, judged, strict=True) if one.suite == suite and one.measures
        ]
        by_rank = {RANKERS[name]: _pooled([_by_rank(part[name]) for part in parts]) for name in result.mean if parts}
        plots += curves(suite, by_rank)
    ours = [
        (f"{one.query} ({one.suite})", rankings["bagrank"]) for one, rankings in zip(result.lists, judged, strict=True)
    ]
    ours.sort(key=lambda named: -_error(named[1]))
    galleries = [gallery for name, one in ours[:WORST_LISTS] for gallery in worst_mistakes(name, one, CUT)]
    return Report("Reranked lists", _tables(result), notes, plots, galleries)


def _by_rank(judged: Judged) -> Judged:
    """Curves pool a suite's lists by rank over the number of relevant images, so perfect lists give a perfect curve."""
    rank = np.searchsorted(np.sort(-judged.scores), -judged.scores, side="right")
    return judged._replace(scores=-rank / judged.relevant.sum())


def _error(judged: Judged) -> float:
    if judged.relevant.any():
        return 1 - average_precision(judged.relevant, judged.scores)
    return _cut(judged).accepted
