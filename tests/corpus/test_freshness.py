import os
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from bagrank.corpus.download.downloader import Downloader, DownloadError
from bagrank.corpus.download.freshness import freshness_of
from bagrank.corpus.settings import DownloadSettings
from tests.corpus.standins import Server, answer


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
async def fetch():
    async with Downloader(DownloadSettings(("127.0.0.1",))) as downloader:
        yield downloader.fetch_if_changed


@pytest.mark.parametrize("validator", ["etag", "last_modified"])
async def test_a_file_is_downloaded_again_only_when_it_has_changed(server, fetch, tmp_path, validator):
    def write(content, age):
        (tmp_path / "a").write_bytes(content)
        os.utime(tmp_path / "a", (int(time.time() - age),) * 2)

    async def serve(request):
        if validator == "etag":
            return web.FileResponse(tmp_path / "a")
        changed = (tmp_path / "a").stat().st_mtime
        if request.if_modified_since and request.if_modified_since.timestamp() >= changed:
            return web.Response(status=304)
        return web.Response(
            body=(tmp_path / "a").read_bytes(), headers={"Last-Modified": formatdate(changed, usegmt=True)}
        )

    url = server.add("/a", serve)
    write(b"first", 100)
    data, known = await fetch(url, None)
    assert data == b"first"
    for _ in range(2):
        data, known = await fetch(url, known)
        assert data is None
    write(b"other", 50)
    assert (await fetch(url, known)).data == b"other" and len(server.log) == 4


@pytest.mark.parametrize(
    ("headers", "asked_again"),
    [
        ({"Cache_Control": "public, Max-Age=600"}, False),
        ({"Expires": formatdate(time.time() + 86_400, usegmt=True)}, False),
        ({"Cache_Control": "max-age=600", "Age": "600"}, True),
        ({"Cache_Control": "max-age=600, no-cache"}, True),
        ({"Cache_Control": "max-age=600, no-store", "ETag": '"1"'}, True),
        ({"Cache_Control": "max-age=600", "Vary": "*"}, True),
        ({"Cache_Control": "s-maxage=600"}, True),
        ({"Expires": "0"}, True),
        ({"Last_Modified": formatdate(time.time() + 86_400, usegmt=True)}, True),
        ({}, True),
    ],
)
async def test_nothing_is_sent_while_a_reply_is_fresh(server, fetch, headers, asked_again):
    url = server.add("/a", answer(body="x", **headers))
    known = (await fetch(url, None)).freshness
    assert (known is None) == asked_again
    assert (await fetch(url, known)).data == (b"x" if asked_again else None) and len(server.log) == 1 + asked_again


async def test_a_confirmation_renews_the_lifetime(server, fetch):
    url = server.add("/a", answer(304))
    server.once["/a"].append(answer(body="x", ETag='"1"', Cache_Control="max-age=600", Age="600"))
    stale = (await fetch(url, None)).freshness
    data, renewed = await fetch(url, stale)
    assert (data, stale.is_fresh, renewed.is_fresh, renewed.etag) == (None, False, True, '"1"')
    with pytest.raises(DownloadError, match="304"):
        await fetch(url, None)


async def test_a_redirect_that_moves_gives_the_other_file(server, fetch):
    for name in "ab":
        server.add(f"/{name}", answer(body=name, ETag='"1"', Cache_Control="max-age=600"))
        server.once["/latest"].append(answer(302, Location=f"/{name}"))
    first = await fetch(f"{server.url}/latest", None)
    second = await fetch(f"{server.url}/latest", first.freshness)
    assert (first.data, second.data) == (b"a", b"b")
    assert not any("If-None-Match" in request.headers for request in server.log)


@given(
    st.dictionaries(
        st.sampled_from(["ETag", "Last-Modified", "Date", "Expires", "Age", "Cache-Control"]),
        st.text() | st.sampled_from(["max-age=" + "9" * 5000, "1 Jan 99999999999 00:00:00 GMT", "²"]),
    )
)
def test_any_headers_give_conditions_that_can_be_sent(headers):
    url = URL("http://a.test/")
    known = freshness_of(url, [CIMultiDictProxy(CIMultiDict(headers))], None)
    assert known is None or all(value.isascii() and value.isprintable() for value in known.conditions(url).values())
