"""Stand-ins on loopback for Wikidata, the search engines and the hosts of their images.

They are made up from each service's published contract, errors included. None is a recording.

    with Standins() as web:
        web.add_item("Q1", "a colour", en="red", de="Rot")
        web.results["red"] = web.add_images([picture(seed) for seed in range(20)])
        bagrank("crawl", "red", env=web.env)          # or CrawlSettings(**web.settings)
"""

import asyncio
import io
import re
import socket
import threading
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from aiohttp import ClientSession, DummyCookieJar, web
from aiohttp.abc import AbstractResolver
from PIL import Image

SERPAPI_KEY = "serpapi-key/0123456789"
OPENVERSE_SECRET = "openverse-secret-0123"
OPENVERSE_TOKEN = "openverse-token-4567"
WIKIMEDIA_HOSTS = ("upload.wikimedia.org", "thumb.wikimedia.org")
THUMBNAIL_WIDTHS = (20, 40, 60, 120, 250, 330, 500, 960, 1280, 1920, 3840)
WIKIDATA_REGIONAL_CODES = ("en-gb", "de-at", "de-ch", "pt-br", "zh-hans", "zh-hant", "zh-cn", "zh-tw")
SEARXNG_ENGINES = {"bing images": "images", "flickr": "images", "bing": "general"}
BROKEN = ("missing", "forbidden", "html", "half", "drip", "error")


def picture(seed, size=(96, 72), kind="JPEG"):
    """A smooth random picture, which is no near duplicate of any other seed's."""
    cells = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC).save(file, kind)
    return file.getvalue()


def answer(status=200, body="", **headers):
    """A handler that always gives this reply. Header names take `_` for `-`."""

    async def handle(request):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        if isinstance(body, dict):
            return web.json_response(body, status=status, headers=named)
        return web.Response(status=status, body=body if isinstance(body, bytes) else body.encode(), headers=named)

    return handle


class StubResolver(AbstractResolver):
    """Every name is loopback. Like a home router, it fails above ten look-ups at once."""

    def __init__(self):
        self.active = 0

    async def resolve(self, host, port=0, family=socket.AF_INET):
        self.active += 1
        try:
            await asyncio.sleep(0.002)
            if self.active > 10 or host == "unknown.test":
                raise OSError("look-up failed")
        finally:
            self.active -= 1
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    async def close(self):
        pass


class Seen(NamedTuple):
    path: str
    query: dict
    headers: dict
    time: float


class Server:
    """Serves `routes` (path to bytes or to a handler) from a thread. Handlers in `once[path]` answer first."""

    def __init__(self, delay=0.0, tls=None):
        self.delay = delay
        self.tls = tls
        self.routes = {}
        self.once = defaultdict(list)
        self.log = []
        self.peak = 0
        self._active = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result(30)
        self.url = f"http{'s' if self.tls else ''}://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(30)
        self._loop.close()

    def add(self, path, content):
        self.routes[path] = content
        return self.url + path

    def seen(self, prefix):
        return [request for request in self.log if request.path.startswith(prefix)]

    def counts(self, prefix):
        return Counter(request.path for request in self.seen(prefix))

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024, ssl_context=self.tls).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        self.log.append(Seen(request.path, dict(request.query), dict(request.headers), time.monotonic()))
        self._active += 1
        self.peak = max(self.peak, self._active)
        try:
            await asyncio.sleep(self.delay)
            queued = self.once.get(request.path)
            route = queued.pop(0) if queued else self.routes.get(request.path, answer(404))
            return web.Response(body=route) if isinstance(route, bytes) else await route(request)
        finally:
            self._active -= 1


class Proxy(Server):
    """Passes what is under /rank/ on to `target`. Like nginx by default, it does not pass on the Host header."""

    target = None

    async def _handle(self, request):
        if not request.path.startswith("/rank/"):
            return web.Response(status=404)
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        url, body = self.target + request.raw_path.removeprefix("/rank"), await request.read()
        async with (
            ClientSession(cookie_jar=DummyCookieJar(), auto_decompress=False) as session,
            session.request(request.method, url, headers=headers, data=body or None) as reply,
        ):
            response = web.StreamResponse(status=reply.status, headers=reply.headers)
            await response.prepare(request)
            async for piece in reply.content.iter_any():
                await response.write(piece)
            return response


async def drip(request):
    """A byte now and then, for ever."""
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b"\xff")
        await asyncio.sleep(0.1)


class Standins(Server):
    """Every engine answers a term with `results[engine, term]`, or else `results[term]`: URLs, best first."""

    def __init__(self, delay=0.0):
        super().__init__(delay)
        self.results = {}
        self.thumbnails = {}
        self.widths = {}
        self.items = {}
        self.searxng_page_size = 20
        self.routes |= {
            "/robots.txt": b"User-agent: *\nDisallow: /openverse/v1/images/\n",
            "/wikidata": self._wikidata,
            "/commons": self._commons,
            "/openverse/v1/images/": self._openverse,
            "/openverse/v1/auth_tokens/token/": self._openverse_token,
            "/searxng/search": self._searxng,
            "/searxng/config": self._searxng_config,
            "/serpapi": self._serpapi,
            "/ddgs": answer(body='<script>vqd="4-123"</script>'),
            "/ddgs/i.js": self._duckduckgo,
        }

    @property
    def settings(self):
        services = ("wikidata", "commons", "openverse", "searxng", "serpapi", "ddgs")
        return {f"{name}_url": f"{self.url}/{name}" for name in services} | {
            "allow_hosts": ("127.0.0.1",),
            "contact": "operator@example.org",
            "serpapi_key": SERPAPI_KEY,
        }

    @property
    def env(self):
        values = self.settings | {"allow_hosts": "127.0.0.1"}
        return {f"BAGRANK_{name.upper()}": value for name, value in values.items()}

    def add_images(self, images):
        return [self.add(f"/images/{len(self.routes)}.jpg", image) for image in images]

    def add_wikimedia_file(self, seed, width=2000):
        """The URL of an original, which is throttled while its standard thumbnails are served.

        It has Wikimedia's host name, so download it only through a StubResolver.
        """
        folder, name = "/wikipedia/commons", f"a/ab/{seed}.jpg"
        self.add(f"{folder}/{name}", answer(429, Retry_After="600"))
        for step in THUMBNAIL_WIDTHS:
            served = picture(seed, (step, step * 3 // 4)) if step < width and step <= 500 else answer(400)
            self.add(f"{folder}/thumb/{name}/{step}px-{seed}.jpg", served)
        url = f"http://upload.wikimedia.org:{self.port}{folder}/{name}"
        self.widths[url] = width
        return url

    def add_broken(self, kind):
        """The URL of an image that fails in one of the ways in BROKEN."""
        handlers = {
            "missing": answer(404),
            "forbidden": answer(403),
            "html": answer(body="<!DOCTYPE html><html><body>Log in</body></html>"),
            "half": picture(0, (400, 300))[:3000],
            "drip": drip,
            "error": answer(500),
        }
        return self.add(f"/broken/{kind}/{len(self.routes)}.jpg", handlers[kind])

    def add_item(self, item, description, wikipedias=10, **labels):
        """A Wikidata item, with its label in each language."""
        self.items[item] = description, wikipedias, labels

    def _page(self, engine, term, start, size):
        urls = self.results.get((engine, term), self.results.get(term, []))
        return list(enumerate(urls, 1))[start : start + size], start + size < len(urls)

    async def _wikidata(self, request):
        query = request.query
        if (refusal := _wikimedia_refusal(request)) is not None:
            return refusal
        if query["action"] == "wbsearchentities":
            if "-" in query["language"] and query["language"] not in WIKIDATA_REGIONAL_CODES:
                info = f'Unrecognized value for parameter "language": {query["language"]}.'
                return web.json_response({"error": {"code": "badvalue", "info": info}})
            hits = []
            for item, (description, _, labels) in self.items.items():
                label = labels.get(query["language"], labels.get("mul", ""))
                if label.casefold().startswith(query["search"].casefold()):
                    match = {"type": "label", "language": query["language"], "text": label}
                    hits.append({"id": item, "label": label, "description": description, "match": match})
            return web.json_response({"search": hits, "success": 1})
        entities = {}
        for item in query["ids"].split("|"):
            if item not in self.items:
                return web.json_response({"error": {"code": "no-such-entity", "info": "Could not find such an entity"}})
            description, wikipedias, labels = self.items[item]
            wanted = query["languages"].split("|")
            entities[item] = {
                "labels": {code: {"language": code, "value": labels[code]} for code in wanted if code in labels},
                "descriptions": {"en": {"language": "en", "value": description}},
                "sitelinks": {f"wiki{number}": {"title": item} for number in range(wikipedias)},
            }
        return web.json_response({"entities": entities, "success": 1})

    async def _commons(self, request):
        query = request.query
        if (refusal := _wikimedia_refusal(request)) is not None:
            return refusal
        start, size = int(query.get("gsroffset", 0)), int(query["gsrlimit"])
        assert size <= 50 and query["iiurlwidth"] in ("250", "330", "500", "960")
        page, more = self._page("commons", query["gsrsearch"].removeprefix("filetype:bitmap "), start, size)
        metadata = {
            "Artist": {"value": '<a href="//commons.example/wiki/User:A">A &amp; B</a>'},
            "LicenseShortName": {"value": "CC BY-SA 4.0"},
            "LicenseUrl": {"value": "https://creativecommons.org/licenses/by-sa/4.0"},
        }
        files = []
        for rank, url in reversed(page):  # the real service does not send them in rank order either
            info = {"url": f"{self.url}/original", "thumburl": url, "descriptionurl": f"{self.url}/wiki/{rank}"}
            if url in self.widths:
                info |= {"url": url, "width": self.widths[url]}
                if self.widths[url] > int(query["iiurlwidth"]):  # or else the original stands for its thumbnail
                    scaled = rf"thumb\1/thumb/\2\3/{query['iiurlwidth']}px-\3"
                    info["thumburl"] = re.sub(r"upload(.*/commons)/(.*/)(.*)", scaled, url)
            files.append({"title": f"File:{rank}.jpg", "index": rank, "imageinfo": [info | {"extmetadata": metadata}]})
        reply = {"batchcomplete": True} | ({"query": {"pages": files}} if files else {})
        return web.json_response(
            reply | {"continue": {"gsroffset": start + size, "continue": "gsroffset||"} if more else {}}
        )

    async def _openverse(self, request):
        query, bearer = request.query, request.headers.get("Authorization")
        number, size = int(query["page"]), int(query["page_size"])
        if bearer not in (None, f"Bearer {OPENVERSE_TOKEN}"):
            return web.json_response({"detail": f"Invalid token: {bearer}"}, status=401)
        if size > (50 if bearer else 20) or number * size > 240:
            return web.json_response({"detail": "page_size or pagination depth is too large"}, status=401)
        page, more = self._page("openverse", query["q"], (number - 1) * size, size)
        credit = {"creator": "C", "license": "by-nc", "license_version": "2.0", "title": None}
        credit |= {"license_url": "https://creativecommons.org/licenses/by-nc/2.0/"}
        results = [
            {"url": url, "thumbnail": self.thumbnails.get(url), "foreign_landing_url": f"{self.url}/page/{rank}"}
            | {"width": self.widths.get(url)}
            | credit
            for rank, url in page
        ]
        return web.json_response({"page_count": number + more if page else 0, "page": number, "results": results})

    async def _openverse_token(self, request):
        form = await request.post()
        if form.get("grant_type") != "client_credentials" or form.get("client_secret") != OPENVERSE_SECRET:
            return web.json_response({"error": "invalid_client"}, status=401)
        return web.json_response({"access_token": OPENVERSE_TOKEN, "expires_in": 36000})

    async def _searxng(self, request):
        query, size = request.query, self.searxng_page_size
        if query.get("format") != "json":
            return web.Response(status=403)
        if len(query["language"].partition("-")[2]) not in (0, 2):
            return web.json_response({"error": "Invalid value for parameter language"}, status=400)
        if "engines" in query and not SEARXNG_ENGINES.keys() & query["engines"].split(","):
            article = {"template": "default.html", "engines": ["bing"], "url": f"{self.url}/page/1"}
            return web.json_response({"results": [article]})
        page, _ = self._page("searxng", query["q"], (int(query["pageno"]) - 1) * size, size)
        results = [
            {"template": "images.html", "engine": "bing images", "engines": ["bing images"], "positions": [rank]}
            | {"img_src": url, "thumbnail_src": self.thumbnails.get(url), "url": f"{self.url}/page/{rank}"}
            | {"title": f"<b>{query['q']}</b> {rank}"}
            | ({"resolution": f"{self.widths[url]} x 300"} if url in self.widths else {})
            for rank, url in page
        ]
        return web.json_response({"query": query["q"], "results": results, "unresponsive_engines": []})

    async def _searxng_config(self, request):
        engines = [{"name": name, "categories": [category]} for name, category in SEARXNG_ENGINES.items()]
        return web.json_response({"engines": engines})

    async def _serpapi(self, request):
        query = request.query
        if query["api_key"] != SERPAPI_KEY:
            return web.json_response({"error": f"Invalid API key: {query['api_key']}"}, status=401)
        page, _ = self._page("serpapi", query["q"], int(query["ijn"]) * 100, 100)
        results = [{"position": rank, "original": url, "link": str(request.url)} for rank, url in page]
        body = {"images_results": results} if results else {"error": "Google hasn't returned any results."}
        return web.json_response({"search_metadata": {"status": "Success"}} | body)

    async def _duckduckgo(self, request):
        if request.query.get("vqd") != "4-123":
            return web.Response(status=403)
        page, _ = self._page("ddgs", request.query["q"], int(request.query.get("s", 0)), 100)
        titled = ({"image": url, "title": request.query["q"] if rank % 2 == 0 else "other"} for rank, url in page)
        return web.json_response({"results": list(titled)})


def _wikimedia_refusal(request):
    if not request.headers.get("User-Agent", "").startswith("bagrank/"):
        return web.Response(status=403, text="Please set a user-agent and respect our robot policy.")
    return None
