"""The page's files, its session and its images. `routes` also has each view's routes under /api."""

from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web

from ....errors import NotFoundError
from ...records import CUT
from ..http.guard import session_cookie
from ..http.messages import CORE, reply
from . import categories, own, parts, ranking, search
from .common import as_jpeg, store_of

STATIC = Path(__file__).with_name("static")
# Not from the system's table, which on Windows can call a script text/plain.
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

_frame = web.RouteTableDef()


@_frame.get("/")
@_frame.get("/static/{name}")
async def static_file(request: web.Request) -> web.StreamResponse:
    name = request.match_info.get("name", "index.html")
    file = next((file for file in STATIC.iterdir() if file.name == name and file.suffix in MEDIA_TYPES), None)
    if file is None:
        raise web.HTTPNotFound
    headers = {"Content-Type": f"{MEDIA_TYPES[file.suffix]}; charset=utf-8", "Cache-Control": "no-cache"}
    return web.FileResponse(file, headers=headers)


@_frame.post("/api/session")
async def open_session(request: web.Request) -> web.Response:
    """Only a caller with the key gets this far. Behind a proxy, only the origin tells of TLS."""
    response = reply({})
    secure = request.secure or request.headers.get("Origin", "").startswith("https://")
    response.set_cookie(*session_cookie(request.app[CORE]), httponly=True, samesite="Strict", secure=secure)
    return response


@_frame.get("/api/info")
async def info(request: web.Request) -> web.Response:
    return reply(msgspec.structs.asdict(request.app[CORE].info()) | {"cut": CUT})


@_frame.get("/api/images/{id}")
async def stored_image(request: web.Request) -> web.Response:
    """The type is what the decoder found, and the sandbox keeps a file that is also a page from running as one."""
    core, ids = request.app[CORE], [request.match_info["id"]]
    (record,), (data,) = store_of(core).images(ids), store_of(core).image_bytes(ids)
    if record is None or data is None:
        raise NotFoundError("The store has no such image, or kept only its vector.")
    kind = record.format.lower()
    if kind in ("tiff", "heif"):  # which browsers don't show
        async with core.admission.admit() as call:
            kind, data = "jpeg", await call.run(partial(as_jpeg, data))
    headers = {"Cache-Control": "private, max-age=86400", "Content-Security-Policy": "default-src 'none'; sandbox"}
    return web.Response(body=data, content_type=f"image/{kind}", headers=headers)


routes = [*_frame, *search.routes, *ranking.routes, *own.routes, *categories.routes, *parts.routes]
