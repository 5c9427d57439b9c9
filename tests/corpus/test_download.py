"""The guard is tested with loopback servers and a stub resolver only."""

import asyncio
import gzip
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from bagrank.corpus.download.downloader import MAX_ROBOTS_BYTES, Downloader, DownloadError, opts_out, user_agent
from bagrank.corpus.download.guard import Guard, is_public
from bagrank.corpus.download.limits import retry_after
from bagrank.corpus.settings import DownloadSettings
from tests.corpus.standins import Server, StubResolver, answer, drip


@pytest.fixture
def server():
    with Server() as running:
        running.add("/a", b"bytes")
        yield running


async def fetch_all(urls, allow_hosts=("127.0.0.1",), robots=False, max_bytes=10_000, **settings):
    """Each URL's body, or its reason."""
    async with Downloader(DownloadSettings(allow_hosts, **settings), resolver=StubResolver()) as downloader:

        async def one(url):
            try:
                return await downloader.fetch(url, robots=robots, max_bytes=max_bytes)
            except DownloadError as error:
                return error.reason

        return await asyncio.gather(*map(one, urls))


async def test_loopback_is_refused_however_it_is_spelled(server):
    hosts = ["127.0.0.1", "127.0.0.1.", "name.test", "[::ffff:127.0.0.1]", "public.test@127.0.0.1", "0x7f.1"]
    hosts += ["2130706433", "127.1", "0177.0.0.1", "①②⑦.0.0.1"]
    reasons = await fetch_all([f"http://{host}:{server.port}/a" for host in hosts], allow_hosts=())
    assert reasons[:6] == ["private_address"] * 6 and set(reasons) == {"private_address", "bad_url"}
    assert server.log == []


@pytest.mark.parametrize(
    ("address", "public"),
    [(address, False) for address in ("10.0.0.1", "100.64.0.1", "169.254.1.1", "192.168.0.1", "224.0.0.1", "0.0.0.0")]
    + [
        (address, False)
        for address in ("::1", "fe80::1", "fd00::1", "fec0::1", "64:ff9b::a00:1", "2002:a00:1::", "::2")
    ]
    + [(address, True) for address in ("11.0.0.1", "2600::1", "64:ff9b::b00:1", "::ffff:11.0.0.1")],
)
def test_which_addresses_are_public(address, public):
    assert is_public(address) == public


async def test_each_redirect_is_judged(server):
    targets = [f"http://other.test:{server.port}/a", f"{server.url}/a", "file:///a", "/a", "/hop4"]
    for number, target in enumerate(targets):
        server.add(f"/hop{number}", answer(302, Location=target))
    urls = [f"http://allowed.test:{server.port}/hop{number}" for number in range(5)]
    reasons = await fetch_all(urls, allow_hosts=("Allowed.test:80",))
    assert reasons == ["private_address", "private_address", "bad_url", b"bytes", "redirects"]
    assert len(server.seen("/a")) == 1


@given(st.text() | st.text("htp:/[]@.%1a\\ #?").map("http://".__add__))
def test_any_text_is_a_web_url_or_a_download_error(text):
    try:
        url = Guard((), StubResolver()).check(text)
    except DownloadError as error:
        assert error.reason in ("bad_url", "private_address")
    else:
        assert url.scheme in ("http", "https") and url.raw_host


async def test_each_failure_has_its_reason(server):
    routes = {"/403": answer(403), "/drip": drip, "/large": b"x" * 10_001, "/418": answer(418)}
    routes["/bomb"] = answer(body=gzip.compress(bytes(10**7)), Content_Encoding="gzip")
    urls = [server.add(path, route) for path, route in routes.items()]
    urls += [f"{server.url}/absent", "http://unknown.test/", "ftp://127.0.0.1/a", f"https://127.0.0.1:{server.port}/a"]
    assert await fetch_all(urls, download_seconds=1.5) == [
        *("forbidden", "timeout", "too_many_bytes", "http_error", "too_many_bytes"),
        *("not_found", "dns", "bad_url", "tls"),
    ]


async def test_passing_failures_are_retried_and_retry_after_is_obeyed(server):
    server.once["/a"] += [answer(500), answer(429, Retry_After="1")]
    assert await fetch_all([f"{server.url}/a"]) == [b"bytes"]
    assert server.log[2].time - server.log[1].time >= 1


async def test_a_long_retry_after_leaves_the_host_alone(server):
    server.once["/a"].append(answer(429, Retry_After="3600"))
    assert await fetch_all([f"{server.url}/a"] * 3, host_connections=1) == ["rate_limited"] * 3
    assert len(server.log) == 1


def test_retry_after_is_seconds_or_a_date():
    assert [retry_after(text) for text in ("7", None, "soon", "-1", "9e999")] == [7, None, None, None, 86_400]
    assert retry_after(formatdate(time.time() + 1000, usegmt=True)) == pytest.approx(1000, abs=100)


@pytest.mark.parametrize(
    ("hosts", "settings", "peak"),
    [
        (["a.test"], {"host_connections": 3}, 3),
        (["a.test", "b.test", "c.test"], {"connections": 4}, 4),
        (["upload.wikimedia.org", "thumb.wikimedia.org"], {}, 2),  # the stub sends these to loopback too
    ],
)
async def test_connections_are_limited(server, hosts, settings, peak):
    server.delay = 0.1
    await fetch_all([f"http://{host}:{server.port}/a" for host in hosts] * 5, allow_hosts=hosts, **settings)
    assert server.peak == peak


async def test_many_hosts_do_not_swamp_the_resolver(server):
    hosts = [f"host{number}.test" for number in range(60)]
    assert await fetch_all([f"http://{host}:{server.port}/a" for host in hosts], allow_hosts=hosts) == [b"bytes"] * 60


async def test_crawls_obey_robots_and_opt_outs(server):
    server.add("/robots.txt", b"\xef\xbb\xbfUser-agent: *\nDisallow: /private\n")
    urls = [server.add("/private", b"x"), server.add("/hop", answer(301, Location="/private")), f"{server.url}/a"]
    urls.append(server.add("/noai", answer(body="x", X_Robots_Tag="NoAI")))
    assert await fetch_all(urls, robots=True) == ["robots", "robots", b"bytes", "opted_out"]
    assert (len(server.seen("/robots.txt")), server.seen("/private")) == (1, [])
    assert await fetch_all(urls) == [b"x", b"x", b"bytes", b"x"]


async def test_a_failing_robots_txt_allows_nothing(server):
    server.add("/robots.txt", answer(503))
    assert await fetch_all([f"{server.url}/a"], robots=True) == ["server_error"]
    assert server.seen("/a") == []


@pytest.mark.parametrize(
    ("header", "barred"),
    [
        ("noimageai, nofollow", True),
        ("bagrank: noindex", True),
        ("unavailable_after: 25 Jun 2030 15:00:00 PST, noai", True),
        ("googlebot: nofollow, noindex", False),
        ("max-image-preview: none", False),
        ("nofollow", False),
    ],
)
def test_opt_out_headers(header, barred):
    assert opts_out([header]) == barred


async def test_the_url_is_sent_as_written_with_our_name(server):
    async def echo(request):
        return web.Response(text=f"{request.raw_path} {request.headers['User-Agent']}")

    server.add("/a,b", echo)
    server.add("/é b", echo)
    signed, typed = await fetch_all([f"{server.url}/a%2Cb?s=%7E%2f#top", f"{server.url}/é b"], contact="me@example.org")
    assert signed.startswith(b"/a%2Cb?s=%7E%2f bagrank/") and b"(me@example.org)" in signed
    assert typed.startswith(b"/%C3%A9%20b ")
    assert "(" not in user_agent("")


async def test_a_host_that_only_asks_for_pauses_is_given_up(server, monkeypatch):
    monkeypatch.setattr("bagrank.corpus.download.downloader.PATIENCE", 1.5)
    urls = [server.add(f"/busy/{number}", answer(429, Retry_After="1")) for number in range(30)]
    assert await fetch_all(urls, host_connections=1) == ["rate_limited"] * 30
    assert len(server.log) <= 3


@pytest.mark.parametrize(
    ("target", "sent"),
    [
        ("/a?sig=a%2Fb&crop[w]=80", "/a?sig=a%2Fb&crop[w]=80"),
        ("/a?sig=a%2fb%7E%3D&t=a|b{c}&q=100%&r=a+b", "/a?sig=a%2fb%7E%3D&t=a|b{c}&q=100%&r=a+b"),
        ("/my photo%2C.jpg?w=é 3%2F#top", "/my%20photo%2C.jpg?w=%C3%A9%203%2F"),
    ],
)
async def test_escapes_are_kept_in_urls_and_in_every_kind_of_redirect(server, target, sent):
    async def echo(request):
        return web.Response(text=request.raw_path)

    server.routes |= {"/a": echo, "/my photo,.jpg": echo}
    places = [server.url + target, server.url.removeprefix("http:") + target, target, f"..{target}"]
    hops = [server.add(f"/hops/{number}", answer(302, Location=place)) for number, place in enumerate(places)]
    assert await fetch_all([server.url + target, *hops]) == [sent.encode()] * 5


@given(st.text('ab/?&=%2F[]| é"<+'))
def test_only_what_cannot_be_sent_is_escaped(text):
    sent = Guard((), StubResolver()).check(f"http://a.test/x?q={text}").raw_path_qs
    escapes = {ord(" "): "%20", ord("é"): "%C3%A9", ord('"'): "%22", ord("<"): "%3C"}
    assert sent == f"/x?q={text.translate(escapes)}"


async def test_long_headers_fail_nothing(server):
    policy = {"Content_Security_Policy": "x" * 30_000}
    server.add("/robots.txt", answer(body="User-agent: *\nDisallow: /private", **policy))
    urls = [server.add(path, answer(body="x", **policy)) for path in ("/private", "/public")]
    assert await fetch_all(urls, robots=True) == ["robots", b"x"]


@pytest.mark.parametrize("zipped", [False, True])
async def test_the_start_of_a_huge_robots_txt_is_obeyed(server, zipped):
    start = b"User-agent: *\n".ljust(500 * 1024 - 30, b"#") + b"\nDisallow: /private\n"
    halved = b"\nDisallow: /"  # all that is read of the rule for /other
    body = start.ljust(MAX_ROBOTS_BYTES - len(halved), b"#") + halved + b"other\n" + b"#" * 2**21
    server.add("/robots.txt", answer(body=gzip.compress(body), Content_Encoding="gzip") if zipped else body)
    assert await fetch_all([server.add("/private", b"x"), f"{server.url}/a"], robots=True) == ["robots", b"bytes"]
