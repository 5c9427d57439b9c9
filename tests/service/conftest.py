"""A real server on loopback, with the real encoders, a trained "cat" and stand-ins for the web."""

import asyncio
from contextlib import ExitStack

import pytest

from bagrank.corpus.records import content_id
from bagrank.corpus.settings import CrawlSettings
from bagrank.corpus.store import Store
from bagrank.features.encoders import Encoders
from bagrank.service.client import Client
from bagrank.service.datasets.transfer import import_images
from bagrank.service.reranker import Reranker
from bagrank.service.server.app import server_in_thread
from bagrank.service.settings import ServeSettings
from tests.corpus.standins import Standins
from tests.service.serving import HeldReranker, cat, crop, noisy_page


@pytest.fixture(scope="session")
def internet():
    with Standins() as standins:
        yield standins


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for page in range(2):
        (folder / "cat" / str(page)).mkdir(parents=True)
        for number, data in enumerate(noisy_page(4 * page)):
            (folder / "cat" / str(page) / f"{number:02}.jpg").write_bytes(data)
    store = Store.open(folder / "store")
    asyncio.run(import_images(store, "cat", [str(folder / "cat")]))
    reranker = HeldReranker(store, Encoders())
    reranker.train("cat")
    return reranker


@pytest.fixture(scope="session")
def open_server(trained, internet):
    def open_(reranker=trained, allow_hosts=("127.0.0.1",), **changes):
        settings = ServeSettings(**{"grpc": "127.0.0.1:0", "http": "127.0.0.1:0", "drain_seconds": 5} | changes)
        crawling = internet.settings | {"allow_hosts": allow_hosts, "engines": ("searxng",), "languages": ("en", "de")}
        return server_in_thread(reranker, settings, CrawlSettings(**crawling))

    return open_


@pytest.fixture(scope="session")
def server(open_server):
    with open_server() as running:
        yield running


@pytest.fixture
def start_server(open_server):
    """Start a server with other settings, for one test."""
    with ExitStack() as stack:
        yield lambda *arguments, **changes: stack.enter_context(open_server(*arguments, **changes))


@pytest.fixture
def gate(trained):
    """Watches and releases the calls for the query "hold"."""
    trained.release.clear()
    trained.held.clear()
    trained.cancelled.clear()
    yield trained
    trained.release.set()


@pytest.fixture(scope="session")
def client(server):
    with Client(server.grpc) as connected:
        yield connected


@pytest.fixture(scope="session")
def seen_before(encoders):
    """One cache of vectors for all tests of `reranker`, since they use the same few photos."""
    return Reranker(None, encoders).pictures._cache


@pytest.fixture
def reranker(own_store, encoders, seen_before):
    made = Reranker(Store.open(own_store), encoders)
    made.pictures._cache = seen_before
    return made


@pytest.fixture
def add(reranker, tmp_path):
    def add_images(keyword, images):
        folder = tmp_path / content_id(keyword.encode())
        folder.mkdir()
        for number, data in enumerate(images):
            (folder / f"{number}.jpg").write_bytes(data)
        asyncio.run(import_images(reranker.store, keyword, [str(folder)]))

    return add_images


@pytest.fixture
def with_cat(reranker, add):
    """The most common picture of the crawl is the wrong one."""
    add("Cat", [*map(cat, range(6)), *(crop("coffee.png", seed) for seed in range(8))])
    reranker.train("cat")
    return reranker
