"""The user's own SearXNG or searx instance. Each engine behind it gives a list of its own."""

import re
from typing import Any

import msgspec

from ...errors import InvalidInputError
from ...features import IMAGE_SUFFIXES
from ..lists.sources import Source
from ..records import Term, base_language, plain_text
from .api import ApiSession, Quota, Reply, ServiceError
from .base import Cursor, Engine, Results, after, hit, page_number, parse_each, plain_words

_ICON_SETS = {"lucide", "devicons", "material icons", "svgrepo", "selfhst icons", "uxwing"}
_SCRIPTS = {"zh-hans": "zh-CN", "zh-hant": "zh-TW"}
_ADVICE = {
    403: "Add `json` to `search.formats` in the instance's settings.yml.",
    429: "The instance's limiter allows few JSON requests; switch it off for your address.",
}


class _Result(msgspec.Struct, frozen=True):
    url: str | None = None
    img_src: str | None = None
    thumbnail_src: str | None = None
    thumbnail: str | None = None
    img_format: str | None = None
    resolution: Any = None
    title: Any = None
    author: Any = None
    category: str | None = None
    template: str | None = None
    engine: str | None = None
    engines: list[str] | None = None
    positions: list[int] | None = None

    @property
    def upstream(self) -> list[str]:
        return sorted({plain_text(name) for name in self.engines or [self.engine or ""]})

    @property
    def image(self) -> str | None:
        """An image engine with no image template, such as a `json_engine`, has only `url` to put the image in."""
        if self.template == "images.html" or self.img_src:
            return self.img_src if self.template in (None, "images.html") or self.category == "images" else None
        return self.url if self.category == "images" or (self.url or "").lower().endswith(IMAGE_SUFFIXES) else None

    @property
    def is_icon(self) -> bool:
        is_svg = "svg" in (self.img_format or "").lower() or (self.img_src or "").lower().endswith(".svg")
        return is_svg or _ICON_SETS.issuperset(self.upstream)


class _Page(msgspec.Struct, frozen=True):
    results: list[msgspec.Raw]
    unresponsive_engines: list[list[Any]] = []


class _Upstream(msgspec.Struct, frozen=True):
    name: str
    categories: list[str] = []


class _Config(msgspec.Struct, frozen=True):
    engines: list[_Upstream]


class Searxng(Engine):
    name = "searxng"

    def __init__(self, client: ApiSession) -> None:
        super().__init__(client)
        if not client.settings.searxng_url:
            raise InvalidInputError("The engine searxng needs BAGRANK_SEARXNG_URL, the address of your own instance.")
        self.address = client.settings.searxng_url.rstrip("/").removesuffix("/search") + "/search"
        self.quota = Quota("SearXNG", in_flight=2)
        self._chosen = client.settings.searxng_engines
        self._offered: list[_Upstream] | None = None

    async def search(self, term: Term, cursor: Cursor) -> Results:
        notes = await self._check_names() if self._chosen else []
        chosen = ",".join(self._chosen)
        params = {
            "q": plain_words(term.text),
            "format": "json",
            "language": _language(term.language),
            "safesearch": "2",
            "pageno": str(page_number(cursor)),
        } | ({"engines": chosen} if chosen else {"categories": "images"})  # the two would be added together
        page = await self.client.call(self.quota, self.address, _read, params=params)
        silent = ", ".join(plain_text(": ".join(map(str, entry))) for entry in page.unresponsive_engines)
        results = parse_each(page.results, _Result)
        answering = {name for result in results for name in result.upstream if name}
        if chosen and answering and answering.isdisjoint(self._chosen):
            raise ServiceError(f"it asked other engines than those in BAGRANK_SEARXNG_ENGINES ({chosen}). Check them.")
        lists, skipped = _split(results)
        if silent and not lists:
            raise ServiceError(f"the engines behind it did not answer ({silent})", term_only=True)
        notes += [f"Some engines behind searxng did not answer ({silent})."] if silent else []
        return Results(lists, after(cursor), skipped, notes)

    async def _check_names(self) -> list[str]:
        """An instance drops the names that it lacks without a word, and with none left it searches the web."""
        if self._offered is None:
            url = self.address.removesuffix("search") + "config"
            try:
                self._offered = (await self.client.call(self.quota, url, lambda reply: reply.parse(_Config))).engines
            except ServiceError:  # a proxy may pass on searches only
                self._offered = []
        unknown = set(self._chosen).difference(engine.name for engine in self._offered)
        if not self._offered or not unknown:
            return []
        for_images = plain_text(", ".join(engine.name for engine in self._offered if "images" in engine.categories))
        message = f"BAGRANK_SEARXNG_ENGINES names {', '.join(sorted(unknown))}, which the instance lacks."
        if unknown.issuperset(self._chosen):
            raise ServiceError(f"{message} Choose from {for_images}.")
        return [message]


def _read(reply: Reply) -> _Page:
    if reply.status != 200:
        raise reply.refusal(_ADVICE.get(reply.status, ""))
    return reply.parse(_Page)


def _language(code: str) -> str:
    if regional := re.fullmatch(r"([a-z]{2,3})-([a-z]{2})", code):
        return f"{regional[1]}-{regional[2].upper()}"
    return _SCRIPTS.get(code, base_language(code))


def _split(results: list[_Result]) -> tuple[dict[str, list[Source]], list[str]]:
    """Undo the merging. A result of several engines has their positions in no known order, so it takes a free one."""
    taken = {(*result.upstream, *(result.positions or [])[:1]) for result in results if len(result.upstream) == 1}
    ranked: dict[str, list[tuple[int, Source]]] = {}
    skipped = []
    for place, result in enumerate(results, 1):
        image = result.image
        thumbnail = (result.thumbnail_src or result.thumbnail) if image or result.template == "images.html" else None
        page = None if result.url == image else result.url
        source = hit(Searxng.name, image, thumbnail, page, result.resolution, title=result.title, author=result.author)
        if result.is_icon or source is None:
            skipped.append("icon" if result.is_icon else "no_url")
            continue
        positions = sorted(result.positions or [place])
        for upstream in result.upstream:
            free = [at for at in positions if (upstream, at) not in taken] if len(result.upstream) > 1 else []
            ranked.setdefault(f"{Searxng.name}/{upstream}".rstrip("/"), []).append(((free or positions)[0], source))
    lists = {name: [source for _, source in sorted(ranked[name], key=lambda pair: pair[0])] for name in sorted(ranked)}
    return lists, skipped
