"""Run a detector over the command line's images, a batch at a time so that memory stays bounded."""

import asyncio
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from ...corpus.download.downloader import Downloader, DownloadError
from ...corpus.download.fetcher import read_file
from ...corpus.lists.sources import Source, expand
from ...corpus.settings import DownloadSettings
from ...detector.export import CocoWriter, YoloWriter
from ...detector.photo import in_parallel
from ...errors import InvalidInputError
from ...features.decode import UnreadableImageError
from ...progress import Progress
from ...service.parts.records import Box, Detection
from ...settings import load

_BATCH = 32


class Located(msgspec.Struct, frozen=True):
    source: str
    bbox: Box
    score: float


def detect_all(
    detect: Callable[[bytes], list[Detection]],
    arguments: Sequence[str],
    allow_hosts: list[str] | None,
    writers: Sequence[CocoWriter | YoloWriter],
    warn: Callable[[str], None],
    progress: Progress,
) -> list[Located]:
    """An image that can't be read is passed to `warn` with its reason. It is an error only if none can."""
    sources, found, n_read = expand(arguments), [], 0

    async def read(source: Source, downloader: Downloader) -> bytes | str:
        try:
            return await downloader.fetch(source.location) if source.is_url else read_file(source.location)
        except DownloadError as error:
            return str(error)

    def attempt(data: bytes | str) -> list[Detection] | str:
        try:
            return data if isinstance(data, str) else detect(data)
        except UnreadableImageError as error:
            return str(error)

    async def run() -> None:
        nonlocal n_read
        async with Downloader(load(DownloadSettings, allow_hosts=allow_hosts or None)) as downloader:
            for start in range(0, len(sources), _BATCH):
                progress("Detecting", start, len(sources))
                batch = sources[start : start + _BATCH]
                files = await asyncio.gather(*(read(source, downloader) for source in batch))
                for source, data, outcome in zip(batch, files, in_parallel(attempt, files), strict=True):
                    if isinstance(outcome, str) or isinstance(data, str):
                        warn(f"Skipped {source.source}: {outcome}")
                        continue
                    n_read += 1
                    found.extend(Located(source.source, part.bbox, part.score) for part in outcome)
                    for writer in writers:
                        writer.add(
                            source.location, data, np.reshape([(*part.bbox, part.score) for part in outcome], (-1, 5))
                        )

    asyncio.run(run())
    if not n_read:
        raise InvalidInputError("There is no image that can be read. Give image files, folders of them or URLs.")
    for writer in writers:
        writer.close()
    return found
