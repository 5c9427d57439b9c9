"""JSON bodies, and the documents in them."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import pybase64
from aiohttp import web
from aiohttp.http import HttpProcessingError

from ....errors import InvalidInputError
from ...records import MAX_IMAGES, Failed, ImageInput, Stored, Url
from ..admission import Call
from ..core import Core

T = TypeVar("T")

CORE = web.AppKey("core", Core)
MAX_VALUES = 50 * MAX_IMAGES
INLINE_BYTES = 2**18  # a larger body is parsed off the event loop


class Named(msgspec.Struct, frozen=True):
    """A document as an object. Cohere's first API puts a string under `text`."""

    image: str | None = None
    text: str | None = None
    id: str | int | None = None


Document = str | Named
Documents = Annotated[list[Document], msgspec.Meta(max_length=MAX_IMAGES)]


async def read(request: web.Request, call: Call, shape: type[T]) -> T:
    call.check(request.content_length or 0)
    pieces = []
    try:
        while piece := await call.receive(request.content.readany()):
            call.hold(len(piece))
            pieces.append(piece)
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise InvalidInputError("The body broke off, or its Content-Encoding is wrong. Send it again.") from None
    if sum(map(len, pieces)) <= INLINE_BYTES:
        return _parse(pieces, shape)
    return await call.run(lambda: _parse(pieces, shape))


def _parse(pieces: list[bytes], shape: type[T]) -> T:
    if sum(map(len, pieces)) > 2 * MAX_VALUES and sum(piece.count(b",") for piece in pieces) > MAX_VALUES:
        raise InvalidInputError(f"The body has over {MAX_VALUES:,} values. Send {MAX_IMAGES:,} documents at most.")
    body = b"".join(pieces).removeprefix(b"\xef\xbb\xbf")
    pieces.clear()
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"The request is wrong: {error}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInputError(f"The body must be a JSON object in UTF-8: {error}.") from None


async def images_of(call: Call, documents: Sequence[Document]) -> list[ImageInput | Url]:
    texts = (document if isinstance(document, str) else document.image or document.text for document in documents)
    if sum(len(text or "") for text in texts) <= INLINE_BYTES:
        return [_image(document) for document in documents]
    return await call.run(lambda: [_image(document) for document in documents])


def _image(document: Document) -> ImageInput | Url:
    if isinstance(document, str):
        text, may_be_bare = document.strip(), False
    elif document.id is not None and not (document.image or document.text):
        return Stored(str(document.id))
    else:
        text, may_be_bare = (document.image or document.text or "").strip(), bool(document.image)
    start = text[:256].lower()
    if start.startswith(("http://", "https://")):
        return Url(text)
    head, found, _ = start.partition(";base64,")
    if start.startswith("data:") and found:
        text = text[len(head) + len(found) :]
    elif not may_be_bare or ":" in start:
        return Failed("the document is neither an http or https URL nor a base64 data URI")
    try:
        return pybase64.b64decode(text if text.endswith("=") else text + "==")  # some encoders leave out the padding
    except ValueError:
        return Failed("the image's base64 is damaged")


def reply(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
