"""The Python client of `bagrank serve`, blocking and asynchronous.

    with Client("127.0.0.1:50051") as client:
        ranking = client.rerank("leopard", ["a.jpg", "https://example.org/b.jpg"])

A wrong request raises InvalidInputError, an unknown name NotFoundError, and anything else ServerError.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Self, Unpack

import grpc
import grpc.aio

from ..errors import InvalidInputError
from ..proto import MAX_MESSAGE_BYTES
from ..proto.v1 import reranker_pb2 as pb
from ..proto.v1.reranker_pb2_grpc import RerankerStub
from .client_messages import (
    ImageLike,
    LearnOptions,
    RerankArguments,
    ServerError,
    Upload,
    explain,
    feedback_request,
    learn_request,
    rerank_request,
)
from .records import Ranking, Stored, Url

__all__ = ["AsyncClient", "Client", "ImageLike", "Ranking", "ServerError", "Stored", "Url"]

Parts = dict[int, list[pb.Part]]
"""Boxes by the image's index."""


class _Connection:
    """`tls` is True to trust the public authorities, or the PEM file of the certificates to trust."""

    def __init__(self, address: str, api_key: str | None = None, tls: bool | str | os.PathLike[str] = False) -> None:
        api_key = api_key and api_key.strip()
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise InvalidInputError("The API key has characters that no key has. Give the server's key as it is.")
        self.address = address
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else None
        is_local = address.startswith(("127.", "localhost:", "[::1]"))
        options = [
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            ("grpc.enable_http_proxy", not is_local),
            ("grpc.max_reconnect_backoff_ms", 2000),  # or calls fail for up to two minutes after a server is back
        ]
        library: Any = grpc.aio if isinstance(self, AsyncClient) else grpc
        if tls:
            credentials = grpc.ssl_channel_credentials(None if tls is True else Path(tls).read_bytes())
            self._channel = library.secure_channel(address, credentials, options)
        else:
            self._channel = library.insecure_channel(address, options)
        self._stub: Any = RerankerStub(self._channel)

    @contextmanager
    def _calling(self, timeout: float | None) -> Iterator[dict[str, Any]]:
        """Gives a call's keyword arguments, and turns its failure into our errors."""
        try:
            yield {"timeout": timeout, "metadata": self._metadata}
        except grpc.RpcError as error:
            raise explain(error, self.address) from None


class Client(_Connection):
    """`Client(address, api_key=None, tls=False)`. Thread-safe. Every `timeout` is in seconds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def rerank(
        self,
        query: str,
        images: Iterable[ImageLike],
        *,
        timeout: float | None = None,
        **options: Unpack[RerankArguments],
    ) -> Ranking:
        """Best first. A large list is streamed. An image that can't be read, here or there, is last with its reason."""
        upload = Upload(images)
        reply = self._rerank(rerank_request(query, options), upload, timeout)
        return upload.ranking(query, reply)

    def rerank_with_parts(
        self,
        query: str,
        images: Iterable[ImageLike],
        detectors: Sequence[str],
        *,
        timeout: float | None = None,
        **options: Unpack[RerankArguments],
    ) -> tuple[Ranking, Parts]:
        """Rerank, and run the detectors on the images that score 0.5 or more."""
        upload = Upload(images)
        reply = self._rerank(rerank_request(query, options, detectors), upload, timeout)
        return upload.ranking(query, reply), _parts(reply)

    def learn(
        self, keyword: str, *, timeout: float | None = None, **options: Unpack[LearnOptions]
    ) -> Iterator[pb.LearnResponse]:
        """Crawl and train, as you iterate over the progress."""
        with self._calling(timeout) as arguments:
            yield from self._stub.Learn(learn_request(keyword, options), **arguments)

    def feedback(
        self,
        query: str,
        right: Iterable[ImageLike] = (),
        wrong: Iterable[ImageLike] = (),
        *,
        others: Iterable[ImageLike] = (),
        forget: Iterable[ImageLike] = (),
        language: str | None = None,
        timeout: float | None = None,
    ) -> pb.Model:
        """Teach the query's model. `others` is the rest of the list, for a first model; `forget` takes marks back."""
        return self._call("Feedback", feedback_request(query, right, wrong, others, forget, language), timeout).model

    def detect(
        self, detector: str, images: Iterable[ImageLike], *, all: bool = False, timeout: float | None = None
    ) -> list[pb.Detections]:
        """One entry for each image, in their order. `all` includes the boxes under the threshold."""
        upload = Upload(images)
        requests = (pb.DetectRequest(detector=detector, images=batch, all=all) for batch in upload.batches())
        return upload.detections([self._call("Detect", request, timeout) for request in requests])

    def categories(self, timeout: float | None = None) -> list[pb.Category]:
        pages = [self._call("ListCategories", pb.ListCategoriesRequest(), timeout)]
        while token := pages[-1].next_page_token:
            pages.append(self._call("ListCategories", pb.ListCategoriesRequest(page_token=token), timeout))
        return [category for page in pages for category in page.categories]

    def category(self, keyword: str, timeout: float | None = None) -> pb.Category:
        return self._call("GetCategory", pb.GetCategoryRequest(keyword=keyword), timeout)

    def delete(self, keyword: str, timeout: float | None = None) -> int:
        """Returns how many images no other category used."""
        return self._call("DeleteCategory", pb.DeleteCategoryRequest(keyword=keyword), timeout).freed_images

    def info(self, timeout: float | None = None) -> pb.ServerInfo:
        return self._call("GetServerInfo", pb.GetServerInfoRequest(), timeout)

    def _rerank(self, first: pb.RerankRequest, upload: Upload, timeout: float | None) -> pb.RerankResponse:
        batches = upload.batches()
        first.images.extend(next(batches))
        if upload.finished:
            return self._call("Rerank", first, timeout)
        return self._call("StreamRerank", chain([first], (pb.RerankRequest(images=more) for more in batches)), timeout)

    def _call(self, method: str, request: object, timeout: float | None) -> Any:
        with self._calling(timeout) as arguments:
            return getattr(self._stub, method)(request, **arguments)


class AsyncClient(_Connection):
    """Client's methods as coroutines, for one event loop. Files are read in a thread."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def rerank(
        self,
        query: str,
        images: Iterable[ImageLike],
        *,
        timeout: float | None = None,
        **options: Unpack[RerankArguments],
    ) -> Ranking:
        upload = Upload(images)
        reply = await self._rerank(await asyncio.to_thread(rerank_request, query, options), upload, timeout)
        return upload.ranking(query, reply)

    async def rerank_with_parts(
        self,
        query: str,
        images: Iterable[ImageLike],
        detectors: Sequence[str],
        *,
        timeout: float | None = None,
        **options: Unpack[RerankArguments],
    ) -> tuple[Ranking, Parts]:
        upload = Upload(images)
        reply = await self._rerank(await asyncio.to_thread(rerank_request, query, options, detectors), upload, timeout)
        return upload.ranking(query, reply), _parts(reply)

    async def learn(
        self, keyword: str, *, timeout: float | None = None, **options: Unpack[LearnOptions]
    ) -> AsyncIterator[pb.LearnResponse]:
        with self._calling(timeout) as arguments:
            async for progress in self._stub.Learn(learn_request(keyword, options), **arguments):
                yield progress

    async def feedback(
        self,
        query: str,
        right: Iterable[ImageLike] = (),
        wrong: Iterable[ImageLike] = (),
        *,
        others: Iterable[ImageLike] = (),
        forget: Iterable[ImageLike] = (),
        language: str | None = None,
        timeout: float | None = None,
    ) -> pb.Model:
        request = await asyncio.to_thread(feedback_request, query, right, wrong, others, forget, language)
        return (await self._call("Feedback", request, timeout)).model

    async def detect(
        self, detector: str, images: Iterable[ImageLike], *, all: bool = False, timeout: float | None = None
    ) -> list[pb.Detections]:
        upload = Upload(images)
        requests = (pb.DetectRequest(detector=detector, images=batch, all=all) async for batch in _batches(upload))
        return upload.detections([await self._call("Detect", request, timeout) async for request in requests])

    async def categories(self, timeout: float | None = None) -> list[pb.Category]:
        pages = [await self._call("ListCategories", pb.ListCategoriesRequest(), timeout)]
        while token := pages[-1].next_page_token:
            pages.append(await self._call("ListCategories", pb.ListCategoriesRequest(page_token=token), timeout))
        return [category for page in pages for category in page.categories]

    async def category(self, keyword: str, timeout: float | None = None) -> pb.Category:
        return await self._call("GetCategory", pb.GetCategoryRequest(keyword=keyword), timeout)

    async def delete(self, keyword: str, timeout: float | None = None) -> int:
        return (await self._call("DeleteCategory", pb.DeleteCategoryRequest(keyword=keyword), timeout)).freed_images

    async def info(self, timeout: float | None = None) -> pb.ServerInfo:
        return await self._call("GetServerInfo", pb.GetServerInfoRequest(), timeout)

    async def _rerank(self, first: pb.RerankRequest, upload: Upload, timeout: float | None) -> pb.RerankResponse:
        batches = _batches(upload)
        first.images.extend(await anext(batches))

        async def messages() -> AsyncIterator[pb.RerankRequest]:
            yield first
            async for more in batches:
                yield pb.RerankRequest(images=more)

        if upload.finished:
            return await self._call("Rerank", first, timeout)
        return await self._call("StreamRerank", messages(), timeout)

    async def _call(self, method: str, request: object, timeout: float | None) -> Any:
        with self._calling(timeout) as arguments:
            return await getattr(self._stub, method)(request, **arguments)


async def _batches(upload: Upload) -> AsyncIterator[list[pb.Image]]:
    batches = upload.batches()
    while not upload.finished:
        yield await asyncio.to_thread(next, batches)


def _parts(reply: pb.RerankResponse) -> Parts:
    return {result.index: list(result.parts) for result in reply.results if result.parts}
