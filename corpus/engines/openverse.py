"""Openverse. It has no language parameter, and leaves sensitive items out unless asked for them."""

import asyncio
import time

import msgspec

from ..lists.sources import Source
from ..records import Term
from .api import ApiSession, Quota, Reply
from .base import Cursor, Engine, Results, after, hit, one_list, page_number, plain_words

DEPTH = 240
MAX_QUERY_LENGTH = 200

_TOKEN_ADVICE = "Set BAGRANK_OPENVERSE_CLIENT_ID and BAGRANK_OPENVERSE_CLIENT_SECRET to get 10,000 requests a day."
_PUBLIC_DOMAIN = {"cc0": "CC0", "pdm": "Public Domain Mark"}


class _Image(msgspec.Struct, frozen=True):
    url: str | None = None
    thumbnail: str | None = None
    foreign_landing_url: str | None = None
    title: str | None = None
    creator: str | None = None
    license: str | None = None
    license_version: str | None = None
    license_url: str | None = None
    width: int | None = None


class _Page(msgspec.Struct, frozen=True):
    results: list[_Image]
    page_count: int = 0


class _Token(msgspec.Struct, frozen=True):
    access_token: str
    expires_in: float = 3600


class Openverse(Engine):
    name = "openverse"
    notice = "Made with the Openverse API; not endorsed or certified by Openverse."

    def __init__(self, client: ApiSession) -> None:
        super().__init__(client)
        settings = client.settings
        self.address = settings.openverse_url.rstrip("/").removesuffix("/images").removesuffix("/v1")
        self._token = settings.openverse_token
        self._token_expires = float("inf") if self._token else 0
        self._renewing = asyncio.Lock()
        self._signed_in = bool(self._token or settings.openverse_client_id)
        self._page_size = 50 if self._signed_in else 20
        anonymous = Quota("Openverse", 20, 200, in_flight=2, to_lift=_TOKEN_ADVICE)
        self.quota = Quota("Openverse with a token", 100, 10_000, in_flight=2) if self._signed_in else anonymous

    async def search(self, term: Term, cursor: Cursor) -> Results:
        number = page_number(cursor)
        params = {
            "q": plain_words(term.text)[:MAX_QUERY_LENGTH],
            "page": str(number),
            "page_size": str(self._page_size),
        }
        headers = {"Authorization": f"Bearer {await self._fresh_token()}"} if self._signed_in else {}
        url = f"{self.address}/v1/images/"
        page = await self.client.call(self.quota, url, self._read, params=params, headers=headers)
        has_more = number < page.page_count and (number + 1) * self._page_size <= DEPTH
        return one_list(self.name, [_source_of(image) for image in page.results], after(cursor) if has_more else None)

    def _read(self, reply: Reply) -> _Page:
        if reply.status != 200:
            raise reply.refusal(self.quota.to_lift if reply.status == 429 else "")
        return reply.parse(_Page)

    async def _fresh_token(self) -> str:
        async with self._renewing:
            if time.monotonic() > self._token_expires:
                settings = self.client.settings
                form = {
                    "grant_type": "client_credentials",
                    "client_id": settings.openverse_client_id,
                    "client_secret": settings.openverse_client_secret,
                }
                url = f"{self.address}/v1/auth_tokens/token/"
                token = await self.client.call(Quota("Openverse sign-in"), url, _read_token, data=form)
                self._token, self._token_expires = token.access_token, time.monotonic() + 0.9 * token.expires_in
                self.client.secrets |= {self._token} - {""}
            return self._token


def _read_token(reply: Reply) -> _Token:
    if reply.status != 200:
        raise reply.refusal("Check BAGRANK_OPENVERSE_CLIENT_ID and BAGRANK_OPENVERSE_CLIENT_SECRET.")
    return reply.parse(_Token)


def _source_of(image: _Image) -> Source | None:
    licence = image.license and _PUBLIC_DOMAIN.get(image.license, f"CC {image.license.upper()}")
    return hit(
        Openverse.name,
        image.url,
        image.thumbnail,
        image.foreign_landing_url,
        image.width,
        title=image.title,
        author=image.creator,
        licence=licence and f"{licence} {image.license_version or ''}",
        licence_url=image.license_url,
    )
