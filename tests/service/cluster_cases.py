"""A real Ray cluster of two nodes on loopback, with one core each. `test_cluster.py` runs these in a process apart."""

import asyncio
import os
import signal

import pytest
import ray
from ray.cluster_utils import Cluster

from bagrank.corpus.crawl.importing import import_pages, pages_of
from bagrank.corpus.download.fetcher import Fetcher
from bagrank.corpus.settings import IngestSettings
from bagrank.corpus.storage.maintenance import check
from bagrank.corpus.store import Store
from bagrank.features.encoders import Encoders
from bagrank.service.cluster.connection import connected, private_cluster
from bagrank.service.cluster.ingest import RayWorkers
from bagrank.service.cluster.train import train_all
from bagrank.service.records import Stored
from bagrank.service.reranker import Reranker
from tests.corpus.standins import Standins, picture


@pytest.fixture(scope="module")
def cluster():
    with private_cluster():
        nodes = Cluster()
        for _ in range(2):
            nodes.add_node(num_cpus=1, include_dashboard=False, object_store_memory=80 * 2**20)
        assert nodes.address.startswith("127.0.0.1:")
        assert "dashboard" not in nodes.head_node.all_processes
        yield nodes
        nodes.shutdown()


def contents(store):
    assert check(store).problems == []
    members = {category.keyword: store.members(category.keyword) for category in store.categories()}
    images = {keyword: (store.images(ids), store.image_bytes(ids)) for keyword, ids in members.items()}
    return store.categories(), [store.bags(keyword) for keyword in members], images


async def imported(path, pages, workers, progress=lambda *_: None):
    try:
        report = await import_pages(Store.open(path), "cat", pages, workers, progress=progress)
    finally:
        await workers.close()
    return report.tally, contents(Store.open(path))


async def test_limits_hold_and_the_store_is_the_same_although_a_worker_is_killed(cluster, tmp_path):
    settings = IngestSettings(allow_hosts=("127.0.0.1",), host_connections=3, connections=8)
    with Standins(delay=0.05) as web, connected(cluster.address) as cores:
        urls = web.add_images([*map(picture, range(90)), picture(0, (200, 150))])
        (tmp_path / "file.jpg").write_bytes(picture(100))
        (tmp_path / "list.txt").write_text("\n".join([*urls, web.add_broken("html"), "file.jpg", "missing.jpg"]))
        pages = pages_of([str(tmp_path / "list.txt")])
        local = await imported(tmp_path / "local", pages, Fetcher(settings))
        assert (local[0].stored, local[0].duplicates, sum(local[0].failed.values())) == (91, 1, 2)

        workers = RayWorkers(cores, settings, None)
        await asyncio.wait(workers._starting)
        where = [
            await worker.__ray_call__.remote(lambda _: (os.getpid(), ray.get_runtime_context().get_node_id()))
            for worker in workers._ready.values()
        ]
        assert len({node for _, node in where}) == 2
        victims, peaks = [where[0][0]], []

        def kill_midway(stage, done, total):
            if done >= 30 and victims:
                peaks.append(web.peak)
                os.kill(victims.pop(), signal.SIGKILL)

        web.peak = 0
        assert await imported(tmp_path / "ray", pages, workers, kill_midway) == local
        assert peaks == [3] and len(web.seen("/robots.txt")) >= 3  # the local run, and each of the workers


def test_crawl_and_training_on_the_cluster_give_the_local_store(cluster, bagrank, tmp_path):
    keywords = ["cat", "dog"]
    local, remote = Store.open(tmp_path / "local"), Store.open(tmp_path / "ray")
    with Standins() as web:
        web.results = {
            word: web.add_images(map(picture, range(20 * at, 20 * at + 12))) for at, word in enumerate(keywords)
        }
        for store, where in ((local, ()), (remote, ("--ray", cluster.address))):
            crawl = ("crawl", "--engine", "searxng", "--store", store.path, *where)
            bagrank(*crawl, "cat", "--keep", "vectors", env=web.env)
            bagrank(*crawl[:5], "dog", env=web.env)  # so that training has images to encode as well
    assert remote.image_bytes(remote.members("cat")) == [None] * 12
    reranker = Reranker(local, Encoders())
    expected = {keyword: reranker.train(keyword) for keyword in keywords}
    remote.put_category("empty")
    trained = dict(train_all(remote, [*keywords, "empty"], cluster.address))
    assert "has no images" in str(trained["empty"]) and remote.delete("empty") == 0
    assert contents(remote) == contents(local)
    for keyword in keywords:
        ids = local.members(keyword)
        assert remote.packed_images(ids, set()) == local.packed_images(ids, set())
        assert trained[keyword].summary == expected[keyword].summary
        images = list(map(Stored, ids))
        assert (
            Reranker(remote, reranker.encoders).rerank(keyword, images).results
            == reranker.rerank(keyword, images).results
        )
