"""Choose a keyword's best images, and write them as a data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ...corpus.exporting import Layout, Sample, check_destination, write_dataset
from ...corpus.licences import licence_code, licence_codes
from ...corpus.store import Store
from ...errors import InvalidInputError
from ..learn import rank_stored
from ..records import CUT

if TYPE_CHECKING:
    from ..reranker import Reranker


class ExportReport(msgspec.Struct, frozen=True):
    """`left_out` counts the other images by reason."""

    keyword: str
    path: str
    images: int
    left_out: dict[str, int]


def export(
    store: Store,
    reranker: "Reranker",
    keyword: str,
    folder: Path,
    *,
    min_score: float | None = None,
    top: int | None = None,
    licences: Sequence[str] = (),
    layout: Layout = "imagefolder",
) -> ExportReport:
    """The best images first. With neither `min_score` nor `top`, those that score at least 0.5."""
    check_destination(folder)
    ranked = rank_stored(store, reranker, keyword)
    cut = (CUT if top is None else 0) if min_score is None else min_score
    allowed = licence_codes(licences)
    chosen, left_out = [], {}
    for result in ranked.ranking.results:
        image = ranked.images[result.index]
        if result.error:
            reason = "unreadable"
        elif result.score < cut:
            reason = "low_score"
        elif allowed and licence_code(image.provenance.licence) not in allowed:
            reason = "licence"
        elif top is not None and len(chosen) >= top:
            reason = "past_top"
        elif not store.has_bytes(image.id):
            reason = "only_vectors_kept"
        else:
            chosen.append((image, result.score))
            continue
        left_out[reason] = left_out.get(reason, 0) + 1
    if not ranked.images:
        raise InvalidInputError(f"{keyword!r} has no images to export. Crawl or import some first.")
    if not chosen:
        counts = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
        again = "only_vectors_kept" in left_out
        remedy = "Crawl or import it again without --keep vectors" if again else "Relax --min-score or --licence"
        raise InvalidInputError(f"No image of {keyword!r} is left to export ({counts}). {remedy}.")
    samples = (Sample(image, data, score) for image, score in chosen if (data := store.image_bytes([image.id])[0]))
    write_dataset(folder, ranked.ranking.query, samples, layout)
    return ExportReport(ranked.ranking.query, str(folder), len(chosen), left_out)
