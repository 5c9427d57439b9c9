"""Download the URLs of a list, for every front."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from ...corpus.download.downloader import DownloadError
from ..records import Failed, ImageInput, Url


class Fetches(Protocol):
    async def fetch(self, url: str) -> bytes: ...


async def fetch_urls(
    images: Sequence[ImageInput | Url], downloader: Fetches, seconds: float | None = None, max_bytes: int = 2**31
) -> list[ImageInput]:
    """Replace each URL by its bytes or its reason. After `seconds` or `max_bytes`, the rest are stopped and fail."""

    async def fetch(url: str) -> tuple[str, bytes | Failed]:
        try:
            return url, await downloader.fetch(url)
        except DownloadError as error:
            return url, Failed(str(error))

    urls = dict.fromkeys(image.url for image in images if isinstance(image, Url))
    downloads = [asyncio.create_task(fetch(url)) for url in urls]
    fetched: dict[str, bytes | Failed] = {}
    missing, room = Failed("the download would have missed the call's deadline"), max_bytes
    try:
        with suppress(TimeoutError):
            for download in asyncio.as_completed(downloads, timeout=seconds):
                url, data = await download
                room -= len(data) if isinstance(data, bytes) else 0
                if room < 0:
                    missing = Failed(f"the list's downloads are over {max_bytes / 2**20:.0f} MiB; split it")
                    break
                fetched[url] = data
    finally:
        for download in downloads:
            download.cancel()
        await asyncio.gather(*downloads, return_exceptions=True)
    return [fetched.get(image.url, missing) if isinstance(image, Url) else image for image in images]
