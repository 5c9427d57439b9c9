import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bagrank.corpus.download.downloader import Downloader
from bagrank.corpus.settings import DownloadSettings
from bagrank.service.vectors.url_cache import UrlCache


@pytest.mark.parametrize(("control", "mebibytes", "sent"), [("no-cache", 1, 2), ("no-store", 1, 4), ("no-cache", 0, 4)])
async def test_a_file_is_downloaded_again_only_if_it_changed_or_may_not_be_kept(control, mebibytes, sent):
    content, bodies = [b"first"], []

    async def serve(request):
        headers = {"ETag": f'"{content[0].decode()}"', "Cache-Control": control}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        bodies.append(content[0])
        return web.Response(body=content[0], headers=headers)

    app = web.Application()
    app.router.add_get("/a.jpg", serve)
    async with TestServer(app) as server, Downloader(DownloadSettings(allow_hosts=("127.0.0.1",))) as downloader:
        cache = UrlCache(downloader, mebibytes)
        for content[0] in (b"first", b"first", b"second", b"second"):
            assert await cache.fetch(str(server.make_url("/a.jpg"))) == content[0]
    assert len(bodies) == sent
