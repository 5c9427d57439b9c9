"""The routes of Your images. They keep nothing."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PureWindowsPath
from typing import Annotated

import msgspec
from aiohttp import web

from ....corpus.records import content_id
from ....errors import InvalidInputError
from ...addresses import image_at
from ...records import MAX_IMAGES, Effort
from ..core import Core, RerankCall, RerankOptions
from ..http.messages import CORE, Documents, images_of, read, reply
from .common import as_jpeg, marks_of, send_zip, zipped
from .ranking import Refinements, shown_ranking

THUMBNAIL_SIDE = 320

_FORMULA = re.compile(r"\s*[=+\-@]")
_NOT_IN_A_NAME = re.compile(r'[\x00-\x1f<>:"|?*]')

routes = web.RouteTableDef()


class OwnList(Refinements, frozen=True):
    query: str
    documents: Documents
    like: Documents
    effort: Effort = "balanced"


class File(msgspec.Struct, frozen=True):
    """`document` is a data URI. `match` is None for a score that only compares."""

    document: str = ""
    name: str = ""
    score: float = 0
    match: bool | None = None
    error: str | None = None

    def data(self) -> bytes:
        data = image_at(self.document)
        if not isinstance(data, bytes):
            raise InvalidInputError("A file did not arrive as a base64 data URI. Add it again.")
        return data


class Ranked(msgspec.Struct, frozen=True):
    """Best first."""

    files: Annotated[list[File], msgspec.Meta(max_length=MAX_IMAGES)]


@routes.post("/api/own/ranking")
async def ranking(request: web.Request) -> web.Response:
    """With each image's mark, and the stored category that the query names."""
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, OwnList)
        images, like = await images_of(call, body.documents), await images_of(call, body.like)
        options = RerankOptions(effort=body.effort, language=None, push_down_duplicates=False, **body.options())
        ranked, _ = await core.rerank(call, RerankCall(body.query, images, like, options, ()))
        marks = await call.run(partial(_marks, core, body.query, images))
    category = core.reranker.store and core.reranker.store.find(body.query)
    return reply({"ranking": shown_ranking(ranked), "marks": marks, "keyword": category and category.keyword})


@routes.post("/api/own/thumbnail")
async def thumbnail(request: web.Request) -> web.Response:
    """For a file that the browser can't show."""
    async with request.app[CORE].admission.admit() as call:
        file = await read(request, call, File)
        jpeg = await call.run(lambda: as_jpeg(file.data(), THUMBNAIL_SIDE))
    return web.Response(body=jpeg, content_type="image/jpeg")


@routes.post("/api/own/files")
async def files(request: web.Request) -> web.StreamResponse:
    async with request.app[CORE].admission.admit() as call:
        body = await read(request, call, Ranked)
        archive = await call.run(partial(zipped, _numbered(body.files)))
    return await send_zip(request, archive)


@routes.post("/api/own/list")
async def listing(request: web.Request) -> web.Response:
    async with request.app[CORE].admission.admit() as call:
        body = await read(request, call, Ranked)
    table = io.StringIO()
    rows = ((_cell(file.name), f"{file.score:.4f}", file.match, _cell(file.error or "")) for file in body.files)
    csv.writer(table).writerows([("file", "score", "match", "error"), *rows])
    return web.Response(body=table.getvalue().encode("utf-8-sig"), content_type="text/csv")  # Excel needs the mark


def _marks(core: Core, query: str, images: Sequence[object]) -> list[bool | None]:
    marks = marks_of(core, query)
    return [marks.get(content_id(image)) if marks and isinstance(image, bytes) else None for image in images]


def _numbered(ranked: Sequence[File]) -> Iterator[tuple[str, bytes]]:
    """The rank keeps the order, and tells apart files of one name."""
    for rank, file in enumerate(ranked, 1):
        name = _NOT_IN_A_NAME.sub("_", PureWindowsPath(file.name).name)[-200:]
        yield f"{rank:0{len(str(len(ranked)))}}-{name}", file.data()


def _cell(text: str) -> str:
    """A spreadsheet would run a formula."""
    return f"'{text}" if _FORMULA.match(text) else text
