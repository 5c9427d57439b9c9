"""Seeded junk for every handler. FUZZ_INPUTS=10000 makes the long run."""

import http.client
import json
import os
import random

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from bagrank.corpus.store import Store
from bagrank.proto.v1 import reranker_pb2 as pb
from bagrank.service.reranker import Reranker
from tests.service.serving import cat, data_uri, eventually

INPUTS = int(os.environ.get("FUZZ_INPUTS", 300))
# Nothing here is near an http URL, so no mutation can make the server download anything.
TEXTS = [
    "",
    " ",
    "cat",
    "cat",
    "de",
    "\0",
    "\u200b",
    "猫" * 300,
    "x" * 9000,
    "../..",
    "%s{0}",
    "Q1",
    "0" * 64,
    "file:",
]
NUMBERS = [0, 1, 1, 2, -1, 2**31 - 1]
EXPECTED = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"}
BODIES = {
    "/v1/rerank": {"query": "cat", "documents": [], "effort": "fast", "top_n": 1, "language": "de", "detectors": []},
    "/v2/rerank": {"query": "cat", "documents": [], "return_documents": True, "timeout": 60},
    "/v1/rerank?like": {"query": "", "documents": [], "like": [], "exclude": [], "regions": True, "effort": "fast"},
    "/v1/feedback": {"query": "cat", "right": [], "wrong": [], "forget": [], "language": "de"},
    "/v1/detect": {"detector": "cat", "documents": [], "all": True},
    "/api/feedback": {"query": "cat", "right": [], "wrong": [], "others": []},
    "/api/own/ranking": {"query": "cat", "documents": [], "like": [], "exclude": [], "effort": "fast"},
    "/api/own/thumbnail": {"document": ""},
    "/api/own/files": {"files": [{"name": "../a", "document": "data:;base64,"}]},
    "/api/own/list": {"files": [{"name": "a", "score": 1}]},
    "/api/boxes": {"name": "ear", "keyword": "cat", "image": "0", "boxes": [[0, 0, 1e308, -1]]},
} | {
    f"/api/{name}": {"keyword": "cat", "language": "en", "sense": None, "name": "ear"}
    for name in (
        *("search", "senses", "learn", "learning", "results", "rollback", "category", "selection", "delete"),
        *("export", "session", "parts", "train-detector", "training"),
    )
}


@pytest.fixture
def target(start_server, trained, tmp_path, caplog):
    """A server with a store of its own, which must log no error and end with nothing held."""
    server = start_server(Reranker(Store.open(tmp_path / "fuzzed"), trained.encoders))
    yield server
    eventually(lambda: server.core.admission.calls == server.core.admission.bytes == 0)
    assert not [record.exc_text or record.message for record in caplog.get_records("call") if record.levelno >= 40]


def damaged(dice, data):
    data = bytearray(data)
    for _ in range(dice.randint(1, 4)):
        start = dice.randrange(len(data) + 1)
        data[start : start + dice.choice([0, 1, 1, 8, 10**6])] = dice.randbytes(dice.randint(0, 3))
    return bytes(data)


def image_file(dice):
    return dice.choice([b"", cat(1), damaged(dice, cat(1)[:400]), dice.randbytes(20)])


def junk_message(dice, descriptor):
    def value(field):
        if field.message_type:
            return junk_message(dice, field.message_type)
        if field.type == field.TYPE_BYTES:
            return image_file(dice)
        return dice.choice({field.TYPE_STRING: TEXTS, field.TYPE_BOOL: [True]}.get(field.type, NUMBERS))

    chosen = [field for field in descriptor.fields if dice.random() < (0.9 if field.number == 1 else 0.4)]
    fields = {f.name: [value(f) for _ in range(dice.randint(0, 3))] if f.is_repeated else value(f) for f in chosen}
    return GetMessageClass(descriptor)(**fields)


def junk_value(dice, depth=0):
    uri = data_uri(image_file(dice))
    plain = [*TEXTS, *NUMBERS, None, True, 1e308, 10**30, "\ud800", uri, uri, uri[: dice.randint(0, 60)]]
    if depth > 1 or dice.random() < 0.5:
        return dice.choice(plain)
    if depth and dice.random() < 0.8:
        return {dice.choice(["image", "text", "id"]): dice.choice(plain)}
    return [junk_value(dice, depth + 1) for _ in range(dice.randint(0, 3))]


def test_no_message_makes_a_grpc_handler_fail(target):
    dice, codes = random.Random(0), set()
    with grpc.insecure_channel(target.grpc) as channel:
        for _ in range(INPUTS):
            method = dice.choice(list(pb.DESCRIPTOR.services_by_name["Reranker"].methods))
            count = dice.choice([1, 1, 1, 1, 0, 3])
            messages = [junk_message(dice, method.input_type).SerializeToString() for _ in range(count)]
            messages = [damaged(dice, message) if dice.random() < 0.25 else message for message in messages]
            call = channel.stream_stream(f"/bagrank.v1.Reranker/{method.name}")(iter(messages), timeout=120)
            try:
                list(call)
            except grpc.RpcError as error:
                assert error.code().name in EXPECTED, (method.name, error.details(), [one[:200] for one in messages])
            codes.add(call.code().name)
    assert codes == EXPECTED


def test_no_request_makes_an_http_handler_fail(target):
    dice, statuses = random.Random(0), set()
    names = ["Host", "Origin", "Cookie", "Authorization", "Content-Encoding", "Content-Type", "Range"]
    values = [b"", b"\xff\xfe", b"[", b"http://[", b"gzip", b'a="', b"xn--", b"bytes=9-1", b"localhost:x", b"br"]
    for _ in range(INPUTS):
        path = dice.choice(list(BODIES))
        fields = {name: junk_value(dice) if dice.random() < 0.3 else usual for name, usual in BODIES[path].items()}
        body = json.dumps(fields).encode()
        method, body = "POST", damaged(dice, body) if dice.random() < 0.2 else body
        if dice.random() < 0.1:
            folder, name = (
                dice.choice(["/", "/static/", "/api/images/"]),
                dice.choice(["%00", "%ff", "..", "dom.js", "0" * 64]),
            )
            method, path = dice.choice(["GET", "GET", "HEAD", "PUT", "OPTIONS"]), folder + name
        headers = {dice.choice(names): dice.choice(values)} if dice.random() < 0.2 else {}
        connection = http.client.HTTPConnection(target.http.removeprefix("http://"), timeout=120)
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        assert response.status < 500, (path, headers, body[:300], response.read())
        response.read()
        connection.close()
        statuses.add(response.status)
    assert statuses >= {200, 400, 403, 404}
