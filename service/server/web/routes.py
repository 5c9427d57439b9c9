"""The page's files, and the routes under /api that only the page calls."""

import asyncio
import io
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import IO, Annotated, TypeVar

import msgspec
from aiohttp import web

from ....corpus.crawl.plan import CrawlRequest
from ....corpus.records import StoredImage
from ....corpus.store import Store
from ....errors import NotFoundError
from ....features.decode import decode
from ... import history
from ...datasets.export import export
from ...learn import rank_stored
from ..core import Core, notes_of
from ..http.guard import SESSION_COOKIE, session_token
from ..http.messages import CORE, Documents, images_of, read, reply
from ..jobs import Job
from ..parts import Box
from ..status import status_of

T = TypeVar("T")

STATIC = Path(__file__).with_name("static")
# Not from the system's table, which on Windows can call a script text/plain.
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

routes = web.RouteTableDef()


class Keyword(msgspec.Struct, frozen=True):
    keyword: str
    language: str = "en"
    sense: str | None = None


class Marks(msgspec.Struct, frozen=True):
    query: str
    right: Documents = []
    wrong: Documents = []
    others: Documents = []


class Undo(msgspec.Struct, frozen=True):
    """`version` is the one that the mark made."""

    keyword: str
    version: int


class Boxes(msgspec.Struct, frozen=True):
    """`boxes` are by image id."""

    name: str
    keyword: str
    boxes: dict[str, Annotated[list[Box], msgspec.Meta(max_length=1000)]]


@routes.get("/")
@routes.get("/static/{name}")
async def static_file(request: web.Request) -> web.StreamResponse:
    name = request.match_info.get("name", "index.html")
    file = next((file for file in STATIC.iterdir() if file.name == name and file.suffix in MEDIA_TYPES), None)
    if file is None:
        raise web.HTTPNotFound
    headers = {"Content-Type": f"{MEDIA_TYPES[file.suffix]}; charset=utf-8", "Cache-Control": "no-cache"}
    return web.FileResponse(file, headers=headers)


@routes.post("/api/session")
async def open_session(request: web.Request) -> web.Response:
    """Only a caller with the key gets this far."""
    response, token = reply({}), session_token(request.app[CORE])
    response.set_cookie(SESSION_COOKIE, token, httponly=True, samesite="Strict", secure=request.secure)
    return response


@routes.get("/api/images/{id}")
async def stored_image(request: web.Request) -> web.Response:
    """The type is what the decoder found, and the sandbox keeps a file that is also a page from running as one."""
    core, ids = request.app[CORE], [request.match_info["id"]]
    (record,), (data,) = store_of(core).images(ids), store_of(core).image_bytes(ids)
    if record is None or data is None:
        raise NotFoundError("The store has no such image, or kept only its vector.")
    kind = record.format.lower()
    if kind == "tiff":  # which browsers don't show
        async with core.admission.admit() as call:
            kind, data = "jpeg", await call.run(partial(_as_jpeg, data))
    headers = {"Cache-Control": "private, max-age=86400", "Content-Security-Policy": "default-src 'none'; sandbox"}
    return web.Response(body=data, content_type=f"image/{kind}", headers=headers)


@routes.post("/api/senses")
async def senses(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, Keyword)
        return reply(await core.senses(body.keyword, body.language))


@routes.post("/api/learn")
async def learn(request: web.Request) -> web.StreamResponse:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, Keyword)
    job = core.learn(CrawlRequest(body.keyword, body.language, sense=body.sense))
    return await stream_job(request, job, lambda learned: {"notes": notes_of(learned)})


@routes.post("/api/train-detector")
async def train_detector(request: web.Request) -> web.StreamResponse:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, Boxes)
    job = core.train_detector(body.name, body.keyword, body.boxes)
    return await stream_job(request, job, lambda detector: {"name": detector.name, "version": detector.version})


@routes.post("/api/results")
async def results(request: web.Request) -> web.Response:
    """A keyword's stored images in the engines' order, with our ranking of them."""
    core = request.app[CORE]
    store = store_of(core)
    async with core.admission.admit() as call:
        keyword = (await read(request, call, Keyword)).keyword
        await core.loaded.wait()
        ranked = await call.run(partial(rank_stored, store, core.reranker, keyword))
    images = [_described(image) for image in ranked.images]
    return reply({"images": images, "ranking": ranked.ranking, "marks": store.models.marks(keyword)})


@routes.post("/api/feedback")
async def feedback(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, Marks)
        right, wrong, others = [await images_of(call, part) for part in (body.right, body.wrong, body.others)]
        model = await core.feedback(call, body.query, right, wrong, others, None)
    return reply({"version": model.version, "parent": model.parent})


@routes.post("/api/rollback")
async def rollback(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, Undo)
        model = await call.run(partial(history.rollback, core.writable_store(), body.keyword, undoing=body.version))
    return reply({"version": model.version})


@routes.get("/api/categories")
async def categories(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        entries = await call.run(core.catalogue.entries)
    return reply([{"category": entry.category, "version": entry.model and entry.model.version} for entry in entries])


@routes.post("/api/category")
async def category(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        keyword = (await read(request, call, Keyword)).keyword
        entry, bags = await call.run(lambda: (core.catalogue.entry(keyword), core.catalogue.bags(keyword)))
        weights = await call.run(partial(core.reranker.weights, keyword)) if entry.model and bags else {}
    version = entry.model and entry.model.version
    marks = core.reranker.store.models.marks(keyword) if core.reranker.store else {}
    return reply({"category": entry.category, "version": version, "bags": bags, "weights": weights, "marks": marks})


@routes.post("/api/delete")
async def delete(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        return reply({"freed_images": await core.delete(call, (await read(request, call, Keyword)).keyword)})


@routes.post("/api/export")
async def export_zip(request: web.Request) -> web.StreamResponse:
    """What `bagrank export` writes, as a ZIP file."""
    core = request.app[CORE]
    async with core.admission.admit() as call:
        keyword = (await read(request, call, Keyword)).keyword
        await core.loaded.wait()
        with await call.run(partial(_exported, core, keyword)) as archive:
            response = web.StreamResponse(headers={"Content-Type": "application/zip"})
            await response.prepare(request)
            while piece := await asyncio.to_thread(archive.read, 2**20):
                await response.write(piece)
    return response


async def stream_job(request: web.Request, job: Job[T], describe: Callable[[T], object]) -> web.StreamResponse:
    """Lines of JSON: the steps, and then one with `result` or, if the job failed, `detail`."""
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"})
    await response.prepare(request)
    try:
        async with aclosing(job.watch()) as steps:
            async for step in steps:
                await response.write(msgspec.json.encode(step) + b"\n")
        last = {"result": describe(job.result())}
    except ConnectionError:
        raise
    except Exception as error:
        last = {"detail": status_of(error).detail}
    await response.write(msgspec.json.encode(last) + b"\n")
    return response


def store_of(core: Core) -> Store:
    if core.reranker.store is None:
        raise NotFoundError("This server has models but no store of images.")
    return core.reranker.store


def _described(image: StoredImage) -> dict[str, object]:
    return {"id": image.id, "width": image.width, "height": image.height} | msgspec.structs.asdict(image.provenance)


def _as_jpeg(data: bytes) -> bytes:
    file = io.BytesIO()
    decode(data).save(file, "JPEG", quality=90)
    return file.getvalue()


def _exported(core: Core, keyword: str) -> IO[bytes]:
    archive = tempfile.TemporaryFile()  # noqa: SIM115
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(archive, "w") as packed:
        folder = Path(scratch, "export")
        export(store_of(core), core.reranker, keyword, folder)
        for file in sorted(folder.rglob("*")):
            packed.write(file, file.relative_to(folder))
    archive.seek(0)
    return archive
