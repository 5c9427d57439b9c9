"""Files through the reranker, as a client would send them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import InvalidInputError
from ...features.encoders import ImageEncoder
from ...progress import Progress
from ...service.records import Failed, Ranking
from ...service.reranker import Reranker


def contents(reranker: Reranker, files: Sequence[Path]) -> list[bytes | Failed]:
    """The reranker caches vectors by content, so a file that is sent as bytes is encoded only once."""

    def read(file: Path) -> bytes | Failed:
        try:
            return reranker.pictures.read(file)
        except InvalidInputError as error:
            return Failed(str(error))

    return [read(file) for file in files]


def scores_in_order(ranking: Ranking) -> np.ndarray:
    """In the order of the request."""
    return np.array([result.score for result in sorted(ranking.results, key=lambda result: result.index)])


def vectors_of(
    reranker: Reranker, encoder: ImageEncoder, files: Sequence[Path], stage: str, progress: Progress
) -> dict[Path, np.ndarray]:
    """Each distinct file's vector. Files that can't be read are left out."""
    distinct = list(dict.fromkeys(files))
    matrix = reranker.pictures.matrix(encoder, distinct, progress=progress, stage=stage)
    return {file: row for file, row in zip(distinct, matrix, strict=True) if not np.isnan(row).any()}
