"""Download the URLs of a list, for every front."""

import asyncio
from collections.abc import Sequence

from ..corpus.download import Downloader, DownloadError
from .ranking import Failed, ImageInput, Url


async def fetch_urls(
    images: Sequence[ImageInput | Url], downloader: Downloader, seconds: float | None = None, max_bytes: int = 2**31
) -> list[ImageInput]:
    """Replace each URL by its bytes or its reason. What is not there after `seconds` or within `max_bytes` fails."""
    fetched: dict[str, bytes | Failed] = {}
    room = max_bytes

    async def fetch(url: str) -> None:
        nonlocal room
        data = b""
        try:
            if room > 0:
                data = await downloader.fetch(url)
        except DownloadError as error:
            fetched[url] = Failed(str(error))
            return
        room -= len(data)
        fetched[url] = data if room > 0 else Failed(f"the list's downloads are over {max_bytes >> 20} MiB; split it")

    try:
        async with asyncio.timeout(seconds), asyncio.TaskGroup() as downloads:
            for url in dict.fromkeys(image.url for image in images if isinstance(image, Url)):
                downloads.create_task(fetch(url))
    except TimeoutError:
        pass
    late = Failed("the download would have missed the call's deadline")
    return [fetched.get(image.url, late) if isinstance(image, Url) else image for image in images]
