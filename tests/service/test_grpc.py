import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from bagrank.errors import InvalidInputError, NotFoundError
from bagrank.proto.v1 import reranker_pb2 as pb
from bagrank.proto.v1.reranker_pb2_grpc import RerankerStub
from bagrank.service.client import Client, ServerError, Stored
from tests.service.serving import cat, eventually, noisy_page, other


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc) as opened:
        yield opened


def test_rerank_puts_the_cats_first_and_says_how(client):
    ranking = client.rerank(" CAT ", [other(50), cat(50), b"<html>", other(51), cat(51), Stored("0" * 64)])
    order = [result.index for result in ranking.results]
    assert (set(order[:2]), set(order[4:])) == ({1, 4}, {2, 5})
    assert ranking.results[1].score > 0.5 > ranking.results[2].score
    assert all(result.score == 0 and result.error for result in ranking.results[4:])
    assert (ranking.method, ranking.calibrated, ranking.model_version) == ("model", True, 1)
    assert ranking.seconds


def test_effort_picks_the_method_for_a_new_query(client):
    guided = client.rerank("a kitten", noisy_page(0))
    consensus = client.rerank("a kitten", noisy_page(0), effort="fast")
    assert (guided.method, guided.calibrated, guided.model_version) == ("guided", True, None)
    assert guided.reads > 0
    assert (consensus.method, consensus.calibrated, consensus.reads) == ("consensus", False, 0)


def test_an_empty_list_and_an_empty_image_succeed(channel):
    stub = RerankerStub(channel)
    assert not stub.Rerank(pb.RerankRequest(query="cat")).results
    images = [pb.Image(), pb.Image(data=b""), pb.Image(url=""), pb.Image(id="")]
    assert all(result.error for result in stub.Rerank(pb.RerankRequest(query="cat", images=images)).results)


def test_duplicates_are_named_and_pushed_down(client):
    results = client.rerank("cat", [cat(1), cat(1), cat(50)], push_down_duplicates=True).results
    assert (results[-1].index, results[-1].duplicate_of) == (1, 0)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (pb.RerankRequest(query=" ").SerializeToString(), "query is empty"),
        (pb.RerankRequest(query="猫" * 513).SerializeToString(), "512"),
        (pb.RerankRequest(query="cat", effort=9).SerializeToString(), "FAST, BALANCED"),
        (b"\x0a\x01c" + b"\x12\x00" * 20_001, "20,000"),
        (b"\x0a\x01\xff", "not a RerankRequest"),
    ],
    ids=["empty", "long", "effort", "many", "damaged"],
)
def test_a_wrong_request_is_an_invalid_argument(channel, message, words):
    with pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/bagrank.v1.Reranker/Rerank")(message)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in caught.value.details()


def test_millions_of_images_are_refused_before_they_are_parsed(channel):
    rerank = channel.unary_unary("/bagrank.v1.Reranker/Rerank", response_deserializer=pb.RerankResponse.FromString)
    with pytest.raises(grpc.RpcError, match="20,000"):
        rerank(b"\x12\x00" * 2**22 + b"\xff")  # parsing would stumble over the last byte
    full = pb.RerankRequest(query="cat", images=[pb.Image(id="0" * 200)] * 20_000, effort=pb.FAST)
    assert len(rerank(full.SerializeToString()).results) == 20_000


def test_a_long_name_in_an_error_does_not_lose_the_status(client):
    with pytest.raises(NotFoundError):
        client.category("猫" * 100_000)


def test_a_message_over_four_mib_is_taken(channel):
    request = pb.RerankRequest(query="cat", images=[pb.Image(data=cat(1) + bytes(5 * 2**20))])
    assert RerankerStub(channel).Rerank(request).results[0].score > 0.5


def test_reflection_describes_every_method(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {"bagrank.v1.Reranker", "grpc.health.v1.Health"} <= set(database.get_services())
    methods = DescriptorPool(database).FindServiceByName("bagrank.v1.Reranker").methods
    assert len(methods) == 9
    assert ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol(methods[0].full_name).service
    for method in methods:  # each is served: with no message, it is the request that is wrong
        with pytest.raises(grpc.RpcError, match="has no message"):
            list(channel.stream_stream(f"/bagrank.v1.Reranker/{method.name}")(iter([])))


def test_slow_urls_come_last_within_the_deadline(client, internet):
    urls = [internet.add_broken("drip"), *internet.add_images([cat(1)]), internet.add_broken("missing")]
    ranking = client.rerank("cat", urls, timeout=3)
    errors = {result.index: result.error for result in ranking.results}
    assert ranking.results[0].index == 1
    assert "deadline" in errors[0]
    assert "404" in errors[2]
    assert "download" in ranking.seconds


def test_urls_go_through_the_guard(start_server, internet):
    url = internet.add("/guarded.jpg", cat(1))
    with Client(start_server(allow_hosts=()).grpc) as client:
        assert "--allow-host" in client.rerank("cat", [url]).results[0].error
    assert not internet.seen("/guarded.jpg")


def test_learn_outlives_its_caller_and_is_shared(client, channel, server, internet):
    arrive = threading.Event()

    async def late(request):
        await asyncio.to_thread(arrive.wait, 30)
        return web.Response(body=cat(1))

    internet.results["house cat"] = [*internet.add_images(noisy_page(4)), internet.add("/late.jpg", late)]
    first = RerankerStub(channel).Learn(
        pb.LearnRequest(keyword="house cat", terms=[pb.Term(language="en", text="house cat")])
    )
    eventually(lambda: internet.seen("/late.jpg"))
    first.cancel()
    with pytest.raises(ServerError, match="being learned"):
        client.delete("house cat")
    watchers = [client.learn("House  Cat"), client.learn("house cat")]
    assert all(next(watcher).stage for watcher in watchers)
    assert len(server.core.jobs) == 1
    arrive.set()
    for watcher in watchers:
        *steps, last = watcher
        assert steps
        assert (last.category.keyword, last.category.model.version) == ("house cat", 1)
    assert sum(seen.query["q"] == "house cat" for seen in internet.seen("/searxng")) == 1
    assert client.rerank("house cat", [cat(50)]).method == "model"


def test_a_failed_learn_tells_why(client):
    with pytest.raises(ServerError, match="found nothing") as caught:
        list(client.learn("nothing at all"))
    assert caught.value.code == grpc.StatusCode.FAILED_PRECONDITION
    with pytest.raises(InvalidInputError, match="altavista"):
        list(client.learn("cat", engines=["altavista"]))


def test_feedback_makes_a_model_and_categories_are_listed_and_deleted(client, channel):
    model = client.feedback("my pet", right=[cat(1)], wrong=[other(0)], others=noisy_page(1))
    assert (model.keyword, model.version) == ("my pet", 1)
    ranking = client.rerank("my pet", [other(0), cat(1)])
    assert (ranking.method, ranking.results[0].index) == ("model", 1)

    keywords, request = [], pb.ListCategoriesRequest(page_size=1)
    while not keywords or request.page_token:
        page = RerankerStub(channel).ListCategories(request)
        (category,) = page.categories
        keywords.append(category.keyword)
        request.page_token = page.next_page_token
    assert keywords == [category.keyword for category in client.categories()]
    assert {"cat", "my pet"} <= set(keywords)
    category = client.category("CAT")
    assert category.image_count == sum(len(bag.image_ids) for bag in category.bags) > 0

    client.delete("my pet")
    assert client.rerank("my pet", [cat(1)]).method == "guided"
    with pytest.raises(NotFoundError):
        client.delete("my pet")


def test_a_call_gets_the_same_order_among_others(client):
    lists = [noisy_page(start, 6) for start in (30, 31, 32, 33)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda images: client.rerank("cat", images).results, lists))
    assert together == [client.rerank("cat", images).results for images in lists]


def test_server_info_states_the_limits(client):
    limits = client.info().limits
    assert (limits.max_images, limits.max_query_length, limits.max_calls) == (20_000, 512, 32)
    assert limits.max_image_bytes < limits.max_message_bytes < limits.max_call_bytes
