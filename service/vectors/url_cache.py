"""Downloads that are not repeated while their URL is unchanged, by the rules of an HTTP cache."""

from cachetools import LRUCache

from ...corpus.download.downloader import Downloader
from ...corpus.download.freshness import Freshness

_ENTRY_BYTES = 1000


class UrlCache:
    """For one event loop. It holds files, so that any encoder can read them and no score depends on it."""

    def __init__(self, downloader: Downloader, mebibytes: int) -> None:
        self._downloader = downloader
        self._files = LRUCache[str, tuple[bytes, Freshness, int]](mebibytes << 20, lambda entry: entry[2])

    async def fetch(self, url: str) -> bytes:
        kept, known, _ = self._files.get(url) or (b"", None, 0)
        new, freshness = await self._downloader.fetch_if_changed(url, known)
        data = kept if new is None else new
        size = len(data) + len(url) + _ENTRY_BYTES
        if freshness and size <= self._files.maxsize:
            self._files[url] = data, freshness, size
        else:
            self._files.pop(url, None)
        return data
