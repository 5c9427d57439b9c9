"""The one downloader: guarded, bounded in size and time, and polite to each host."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Self

import aiohttp
from aiohttp.abc import AbstractResolver
from cachetools import TTLCache
from protego import Protego
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_exponential, wait_random
from yarl import URL

from ...features.decode import MAX_BYTES
from ..settings import DownloadSettings
from .guard import DownloadError, Guard
from .limits import LONGEST_WAIT, Limits, LocalLimits, PausedError, retry_after

__all__ = ["DownloadError", "Downloader", "read_capped", "user_agent"]

AGENT = "bagrank"
ATTEMPTS = 3
MAX_REDIRECTS = 8
MAX_ROBOTS_BYTES = 2**20
MAX_CRAWL_DELAY = 30
PATIENCE = 2 * LONGEST_WAIT  # seconds of pauses with no image between them, after which a host is left alone
RETRIED = ("connection", "server_error", "rate_limited")

# Wikimedia's robot policy: two downloads at once and 25 Mbit/s, over all its hosts together.
WIKIMEDIA_CONNECTIONS = 2
WIKIMEDIA_BYTES_A_SECOND = 25e6 / 8

_OPT_OUTS = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_DIRECTIVES_WITH_VALUES = ("unavailable_after", "max-snippet", "max-image-preview", "max-video-preview")
_STATUS_REASONS = {401: "forbidden", 403: "forbidden", 404: "not_found", 410: "not_found", 429: "rate_limited"}


@cache
def user_agent(contact: str) -> str:
    return f"{AGENT}/{version('bagrank')} {f'({contact}) ' if contact else ''}aiohttp/{aiohttp.__version__}"


@dataclass
class _Job:
    """What one URL may still use. Waiting for a turn at a host does not count against `seconds`."""

    seconds: float
    max_bytes: int
    robots: bool


class Downloader:
    """`async with Downloader(settings) as downloader: data = await downloader.fetch(url)`, inside one event loop."""

    def __init__(
        self, settings: DownloadSettings, limits: Limits | None = None, resolver: AbstractResolver | None = None
    ) -> None:
        self._settings = settings
        self._limits = limits or LocalLimits()
        self._guard = Guard(settings.allow_hosts, resolver)
        self._connections = asyncio.Semaphore(settings.connections)
        self._robots = TTLCache[URL, asyncio.Task[Protego | DownloadError]](maxsize=4096, ttl=3600)
        self._refusing_since = TTLCache[str, float](maxsize=4096, ttl=2 * PATIENCE)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, resolver=self._guard, ttl_dns_cache=300),
            headers={"User-Agent": user_agent(settings.contact), "Accept": "image/*,*/*;q=0.5"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for task in self._robots.values():
            task.cancel()
        await self._session.close()
        await self._guard.close()

    async def fetch(self, url: str, *, robots: bool = False, max_bytes: int = MAX_BYTES) -> bytes:
        """The body, or DownloadError. Crawls set `robots`, to obey robots.txt and X-Robots-Tag."""
        job = _Job(self._settings.download_seconds, max_bytes, robots)
        try:
            return await self._follow(url, job)
        except DownloadError as error:
            if error.reason not in RETRIED:
                raise
        retrying = AsyncRetrying(  # built only now: it costs as much as a small download
            retry=retry_if_exception(lambda error: isinstance(error, DownloadError) and error.reason in RETRIED),
            wait=wait_random(0, 0.25) + wait_exponential(0.5),
            stop=stop_after_attempt(ATTEMPTS - 1),
            reraise=True,
        )
        await asyncio.sleep(0.25)
        return await retrying(self._follow, url, job)

    async def _follow(self, text: str, job: _Job) -> bytes:
        url = self._guard.check(text)
        for _ in range(MAX_REDIRECTS + 1):
            interval = await self._ask_robots(url) if job.robots else 0
            answer = await self._take_turn(url, interval, job)
            if isinstance(answer, bytes):
                return answer
            url = self._guard.check(answer, base=url)
        raise DownloadError("redirects", f"the URL redirects more than {MAX_REDIRECTS} times")

    async def _take_turn(self, url: URL, interval: float, job: _Job) -> bytes | str:
        host = str(url.raw_host).rstrip(".")
        is_wikimedia = f".{host}".endswith(".wikimedia.org")
        name = "wikimedia.org" if is_wikimedia else host
        in_flight = WIKIMEDIA_CONNECTIONS if is_wikimedia else self._settings.host_connections
        try:
            async with self._limits.slot(name, in_flight, interval), self._connections:
                start = time.monotonic()
                try:
                    async with asyncio.timeout(job.seconds):
                        answer = await self._get(url, name, job)
                finally:
                    took = time.monotonic() - start
                    job.seconds -= took
                if is_wikimedia:
                    await asyncio.sleep(len(answer) * in_flight / WIKIMEDIA_BYTES_A_SECOND - took)
                return answer
        except PausedError:
            raise DownloadError("rate_limited", f"{host} asked for a long pause; try again later") from None
        except TimeoutError:
            raise DownloadError("timeout", f"the download took over {self._settings.download_seconds:g} s") from None
        except aiohttp.ClientConnectorDNSError:
            raise DownloadError("dns", f"the host {host} was not found") from None
        except aiohttp.ClientSSLError:
            raise DownloadError("tls", f"the secure connection to {host} failed") from None
        except (aiohttp.InvalidURL, UnicodeError):
            raise DownloadError("bad_url", "this is not a valid http or https URL") from None
        except (aiohttp.ClientError, OSError):
            raise DownloadError("connection", f"the connection to {host} failed or broke off") from None

    async def _get(self, url: URL, name: str, job: _Job) -> bytes | str:
        """The body, or where the reply redirects to."""
        async with self._session.get(url, allow_redirects=False) as response:
            status = response.status
            if status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                return response.headers["Location"]
            if status in (429, 503) and (seconds := retry_after(response.headers.get("Retry-After"))):
                await self._pause(name, seconds)
            if status != 200:
                reason = _STATUS_REASONS.get(status, "server_error" if status >= 500 else "http_error")
                raise DownloadError(reason, f"the server answered HTTP {status}")
            self._refusing_since.pop(name, None)
            if job.robots and opts_out(response.headers.getall("X-Robots-Tag", ())):
                raise DownloadError("opted_out", "the site's X-Robots-Tag header opts out of this use")
            return await read_capped(response, job.max_bytes)

    async def _pause(self, name: str, seconds: float) -> None:
        """A host that only ever asks for one more pause would hold a crawl for hours."""
        now = time.monotonic()
        hopeless = now + seconds - self._refusing_since.setdefault(name, now) > PATIENCE
        await self._limits.pause(name, max(seconds, 5 * LONGEST_WAIT) if hopeless else seconds)

    async def _ask_robots(self, url: URL) -> float:
        """The seconds that the site wants between requests, or DownloadError if it bars this one."""
        origin = url.origin()
        task = self._robots.get(origin)
        if task is None:
            task = self._robots[origin] = asyncio.create_task(self._read_robots(origin))
        rules = task.result() if task.done() else await asyncio.shield(task)
        if isinstance(rules, DownloadError):
            raise DownloadError(*rules.args)
        delay = rules.crawl_delay(AGENT) or 0
        if not rules.can_fetch(str(url), AGENT) or delay > MAX_CRAWL_DELAY:
            raise DownloadError("robots", "the site's robots.txt does not allow this download")
        return delay

    async def _read_robots(self, origin: URL) -> Protego | DownloadError:
        """As in RFC 9309, a missing file allows everything and an unreachable one nothing."""
        try:
            body = await self.fetch(f"{origin}/robots.txt", max_bytes=MAX_ROBOTS_BYTES)
        except DownloadError as error:
            if error.reason not in ("not_found", "forbidden", "http_error", "redirects", "too_many_bytes"):
                asyncio.get_running_loop().call_later(60, self._robots.pop, origin, None)
                return error
            body = b""
        return Protego.parse(body.decode("utf-8-sig", errors="replace"))


async def read_capped(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """The body after decompression, given up as soon as it is known to be too long."""
    chunks, size = [], 0
    if (response.content_length or 0) <= max_bytes:
        async for chunk in response.content.iter_any():
            chunks.append(chunk)
            if (size := size + len(chunk)) > max_bytes:
                break
        else:
            return b"".join(chunks)
    raise DownloadError("too_many_bytes", f"the file is over the limit of {max_bytes / 2**20:g} MiB")


def opts_out(headers: Iterable[str]) -> bool:
    """Whether X-Robots-Tag headers bar indexing or machine learning. `otherbot: noindex` is not addressed to us."""
    for header in headers:
        agent = AGENT
        for part in header.lower().split(","):
            name, colon, rest = (piece.strip() for piece in part.partition(":"))
            if colon and (name in _DIRECTIVES_WITH_VALUES or " " in name):  # the latter is the rest of a date
                continue
            agent = name if colon else agent
            if agent in (AGENT, "*") and _OPT_OUTS.intersection((rest if colon else name).split()):
                return True
    return False
