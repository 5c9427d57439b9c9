"""What a rerank call takes and gives, on every front. Light enough for the client to import."""

from pathlib import Path
from typing import Literal, get_args

import msgspec

from ..errors import BagrankError, InvalidInputError

Effort = Literal["fast", "balanced", "thorough"]
Method = Literal["model", "guided", "consensus"]
Features = Literal["dinov2", "sift"]

MAX_QUERY_LENGTH = 512
MAX_IMAGES = 20_000


class CancelledCallError(BagrankError):
    """The caller's deadline passed, or it went away."""


class Stored(msgspec.Struct, frozen=True):
    """An image in the store, by its content hash."""

    id: str


class Url(msgspec.Struct, frozen=True):
    """An image to download: `vectors.fetching.fetch_urls` turns it into bytes or `Failed`."""

    url: str


class Failed(msgspec.Struct, frozen=True):
    """An image that could not be had. It keeps its place in the list and is ranked last."""

    reason: str


ImageInput = bytes | Path | Stored | Failed


class Result(msgspec.Struct, frozen=True, gc=False):
    """`index` is the image's place in the request, and `duplicate_of` that of an earlier copy of the same picture."""

    index: int
    score: float
    error: str | None = None
    duplicate_of: int | None = None


class Ranking(msgspec.Struct, frozen=True):
    """`results` are best first. `reads` counts the images that the text model read; `seconds` is by stage."""

    query: str
    method: Method
    calibrated: bool
    results: list[Result]
    model_version: int | None = None
    reads: int = 0
    seconds: dict[str, float] = {}


def check_effort(effort: str) -> None:
    if effort not in get_args(Effort):
        raise InvalidInputError(f"There is no effort {effort!r}. Choose from {', '.join(get_args(Effort))}.")


def check_request(query: str, images: int, effort: str = "balanced") -> None:
    check_effort(effort)
    if not query.strip():
        raise InvalidInputError("The query is empty. Give the words that the images should show.")
    if len(query) > MAX_QUERY_LENGTH:
        raise InvalidInputError(f"The query has {len(query):,} characters. Shorten it to {MAX_QUERY_LENGTH}.")
    if images > MAX_IMAGES:
        raise InvalidInputError(f"The list has {images:,} images. Split it into lists of {MAX_IMAGES:,} at most.")
    try:
        query.encode()
    except UnicodeEncodeError:
        raise InvalidInputError("The query is not valid Unicode text. Send it as UTF-8.") from None
