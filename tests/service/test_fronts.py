"""What a caller asks for reaches the reranker, and what that says reaches the caller, on every front."""

import asyncio
import errno
import logging
import os

import grpc
import pytest
from msgspec.structs import replace

from bagrank.corpus.records import Version
from bagrank.corpus.storage.database import DiskFullError
from bagrank.errors import BagrankError, InvalidInputError
from bagrank.service import client_messages
from bagrank.service.client import AsyncClient, Client, ServerError
from bagrank.service.learn import Learner
from bagrank.service.records import Ranking, Result
from bagrank.service.reranker import Reranker
from bagrank.service.server.telemetry import _Formatter, without_secrets
from tests.service.serving import cat, data_uri, eventually, fetch, noisy_page, other

REGION = (0.0, 0.4, 0.6, 0.6)
DEFAULTS = {"exclude": (), "like": [], "diverse": False, "use_model": True, "regions": False}


class Witness(Reranker):
    """Notes its arguments, and raises `failure` if there is one."""

    failure = None

    def rerank(self, query, images, **options):
        self.asked = {"query": query, "images": list(images)} | options | {"like": list(options["like"])}
        results = [Result(index, 0.9, region=REGION if options["regions"] else None) for index in range(len(images))]
        return Ranking(query, "guided", True, results, warnings=["take care"])

    def feedback(self, query, right, wrong, **options):
        if self.failure:
            raise self.failure
        self.asked = [list(images) for images in (right, wrong, options["others"], options["forget"])]
        return Version(query, 2, "token", 0.0, {"warnings": ["few marks"]}, 0)


@pytest.fixture
def witness(trained):
    return Witness(trained.store, trained.encoders)


@pytest.fixture
def watched(start_server, witness):
    return start_server(witness)


def documents(images):
    return [image if isinstance(image, str) else data_uri(image) for image in images]


@pytest.fixture(params=["grpc", "streamed", "async", "http"])
def rerank(request, watched, monkeypatch):
    """Gives the warnings and the first result's region."""
    if request.param == "streamed":
        monkeypatch.setattr(client_messages, "STREAM_MESSAGE_BYTES", 1)

    async def call_async(*arguments, **options):
        async with AsyncClient(watched.grpc) as client:
            return await client.rerank(*arguments, **options)

    def call(query, images, **options):
        if request.param == "http":
            lists = {"documents": documents(images), "like": documents(options.get("like", ()))}
            reply = fetch(f"{watched.http}/v1/rerank", {"query": query} | options | lists).json
            return reply["warnings"], tuple(reply["results"][0].get("region", ())) or None
        if request.param == "async":
            ranking = asyncio.run(call_async(query, images, **options))
        else:
            with Client(watched.grpc) as client:
                ranking = client.rerank(query, images, **options)
        return ranking.warnings, ranking.results[0].region

    return call


def test_options_and_replies_pass_through(rerank, witness, internet):
    images, (url,) = [cat(1), other(0)], internet.add_images([cat(3)])
    assert rerank("cat", images) == (["take care"], None)
    assert witness.asked == witness.asked | DEFAULTS

    options = {"exclude": ("a dog", "雪"), "diverse": True, "use_model": False, "regions": True}
    assert rerank("", images, like=[cat(2), url], **options) == (["take care"], REGION)
    assert witness.asked == witness.asked | options | {"query": "", "images": images, "like": [cat(2), cat(3)]}

    for address in (url, data_uri(cat(3))):
        rerank(address, images, like=[cat(2)])
        assert (witness.asked["query"], witness.asked["like"]) == ("", [cat(3), cat(2)])


def test_wrong_options_are_refused_with_the_remedy(client):
    with pytest.raises(InvalidInputError, match="16 at most"):
        client.rerank("cat", [], exclude=["dog"] * 17)
    with pytest.raises(InvalidInputError, match="of the examples"):
        client.rerank("", [], like=["missing.jpg"])
    with pytest.raises(InvalidInputError, match="base64"):
        client.rerank("data:image/svg+xml,<svg/>", [])
    with pytest.raises(InvalidInputError, match="query is an image"):
        client.feedback(data_uri(cat(2)), [cat(1)])
    with pytest.raises(TypeError, match="efort"):
        client.rerank("cat", [], efort="fast")


def test_feedback_carries_every_list_and_its_warnings(watched, witness, internet):
    lists = {"right": [cat(1)], "wrong": internet.add_images([other(0)]), "others": [cat(2)], "forget": [cat(3)]}
    expected = [[cat(1)], [other(0)], [cat(2)], [cat(3)]]
    with Client(watched.grpc) as client:
        assert client.feedback("cat", **lists).warnings == ["few marks"]
    assert vars(witness).pop("asked") == expected
    body = {"query": "cat"} | {name: documents(images) for name, images in lists.items()}
    reply = fetch(f"{watched.http}/v1/feedback", body).json
    assert reply == {"keyword": "cat", "model_version": 2, "warnings": ["few marks"]}
    assert witness.asked == expected
    assert "wrogn" in fetch(f"{watched.http}/v1/feedback", body | {"wrogn": []}).json["detail"]


def test_learn_gives_its_models_warnings(client, internet, monkeypatch):
    learn = Learner.learn

    async def warned(*arguments, on_plan):
        learned = await learn(*arguments)
        return replace(learned, model=replace(learned.model, summary={"warnings": ["an unknown word"]}))

    monkeypatch.setattr(Learner, "learn", warned)
    internet.results["mouser"] = internet.add_images(noisy_page(0))
    *_, last = client.learn("mouser", terms={"en": "mouser"})
    client.delete("mouser")
    assert last.warnings == ["an unknown word"]


def test_another_sense_is_another_job(watched, monkeypatch):
    senses = []

    async def endless(_, request, progress, on_plan):
        senses.append(request.sense)
        progress("Waiting", 0, 1)
        await asyncio.Event().wait()

    monkeypatch.setattr(Learner, "learn", endless)
    with Client(watched.grpc) as client:
        watchers = [client.learn(word, sense=sense) for word, sense in [("jag", "Q1"), ("JAG ", "Q1"), ("jag", "Q2")]]
        assert all(next(watcher).stage for watcher in watchers)
        eventually(lambda: senses == ["Q1", "Q2"])
        assert len(watched.core.jobs) == 2
        with pytest.raises(ServerError, match="being learned"):
            client.delete("Jag (Q2)")


def test_two_senses_are_learned_and_listed_side_by_side(client, internet):
    internet.add_item("Q901", "house cat", 50, en="tom")
    internet.add_item("Q902", "kind of drum", 20, en="Tom")
    internet.results |= {"tom": internet.add_images(noisy_page(0)), "Tom": internet.add_images(noisy_page(4))}
    names = [list(client.learn("tom", sense=sense))[-1].category.keyword for sense in ("Q901", "Q902")]
    listed = {category.keyword: category.sense for category in client.categories() if category.word == "tom"}
    drum = client.category("tom (Q902)")
    for name in names:
        client.delete(name)
    assert listed == dict(zip(names, ["Q901", "Q902"], strict=True)) == {"tom": "Q901", "tom (kind of drum)": "Q902"}
    assert (drum.keyword, drum.language, drum.model.version) == ("tom (kind of drum)", "en", 1)
    assert [(sense.id, sense.description) for sense in drum.other_senses] == [("Q901", "house cat")]


@pytest.mark.parametrize(
    "failure",
    [OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)), DiskFullError("The disk is full.")],
)
def test_a_full_disk_is_the_servers_fault_and_is_logged(watched, witness, caplog, failure):
    witness.failure = failure
    reply = fetch(f"{watched.http}/v1/feedback", {"query": "cat", "right": documents([cat(1)])})
    with Client(watched.grpc) as client, pytest.raises(ServerError, match="disk is full") as caught:
        client.feedback("cat", [cat(1)])
    assert (reply.status, caught.value.code) == (507, grpc.StatusCode.RESOURCE_EXHAUSTED)
    assert [record.levelname for record in caplog.records if "disk full" in record.message] == ["ERROR"] * 2


def test_secrets_stay_out_of_replies_and_logs(watched, witness, server, internet, caplog):
    signed = internet.add_broken("missing").replace("//", "//ann:hunter2@") + "?X-Amz-Signature=hunter2"
    reply = fetch(f"{server.http}/v1/rerank", {"query": "cat", "documents": [signed, "http://ann:hunter2@[/x"]})
    assert all(result["error"] for result in reply.json["results"])
    assert b"hunter2" not in reply.body
    for kind in (BagrankError, RuntimeError):
        witness.failure = kind(f"{signed} can't go to /home/hunter2/store")
        assert b"hunter2" not in fetch(f"{watched.http}/v1/feedback", {"query": "cat"}).body
    (record,) = (record for record in caplog.records if record.levelno == logging.ERROR)
    for as_json in (False, True):
        assert "can't go to store" in _Formatter(as_json).format(record)
        assert "hunter2" not in _Formatter(as_json).format(record)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in /home/Ann Lee/my store/data.mdb: full", "in data.mdb: full"),
        (r"in 'C:\Users\ann\store'", "in 'store'"),
        ("see https://example.org/a/b.jpg, or AC/DC/live and / or", None),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, shown):
    assert without_secrets(text) == (shown or text)
