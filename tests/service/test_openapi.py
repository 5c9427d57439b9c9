"""Holds docs/openapi.yaml to the server."""

from pathlib import Path
from typing import get_args

import jsonschema
import msgspec
import pytest
import yaml

from bagrank.service import records
from bagrank.service.server.http import routes
from bagrank.service.server.parts import Found, Part
from tests.service.serving import cat, data_uri, fetch, other

SPEC = yaml.safe_load((Path(__file__).parents[2] / "docs/openapi.yaml").read_text())
SCHEMAS = SPEC["components"]["schemas"]
CAT = data_uri(cat(1))


def closed(node):
    """With references followed, and no property allowed that is not described."""
    if isinstance(node, list):
        return list(map(closed, node))
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        *_, group, name = node["$ref"].split("/")
        return closed(SPEC["components"][group][name])
    return ({"additionalProperties": False} if "properties" in node else {}) | {k: closed(v) for k, v in node.items()}


def test_it_has_every_route_and_no_other():
    described = {(method.upper(), path) for path, methods in SPEC["paths"].items() for method in methods}
    assert described == {(route.method, route.path) for route in routes.routes}


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("RerankRequest", routes.RerankBody),
        ("FeedbackRequest", routes.FeedbackBody),
        ("DetectRequest", routes.DetectBody),
        ("Result", routes.Scored),
    ],
)
def test_it_has_every_field_and_no_other(name, shape):
    fields = msgspec.structs.fields(shape)
    assert set(SCHEMAS[name]["properties"]) == {field.name for field in fields}
    assert set(SCHEMAS[name]["required"]) == {field.name for field in fields if field.required}


def test_its_limits_and_choices_are_the_servers():
    request = SCHEMAS["RerankRequest"]["properties"]
    limits = [one["maxItems"] for one in (SCHEMAS["Documents"], request["exclude"], request["like"])]
    assert limits == [records.MAX_IMAGES, records.MAX_EXCLUDED, records.MAX_EXAMPLES]
    assert request["effort"]["enum"] == [*get_args(records.Effort), None]
    assert SCHEMAS["Ranking"]["properties"]["method"]["enum"] == list(get_args(records.Method))


def test_a_detectors_boxes_are_as_described():
    found = [Found([Part("nose", (1, 2, 3, 4), 0.9)]), Found(error="not an image")]
    content = closed(SPEC["paths"]["/v1/detect"]["post"]["responses"]["200"])["content"]["application/json"]
    jsonschema.validate(msgspec.json.decode(msgspec.json.encode({"results": found, "warnings": []})), content["schema"])


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/rerank", {"query": "cat", "documents": [CAT, {"image": CAT}, "text"], "return_documents": True}, 200),
        ("/v2/rerank", {"query": "dog", "documents": [CAT], "effort": "fast", "top_n": None, "regions": True}, 200),
        ("/v1/rerank", {"documents": [CAT]}, 400),
        ("/v1/feedback", {"query": "described", "right": [CAT], "wrong": [data_uri(other(0))]}, 200),
        ("/v1/detect", {"detector": "none", "documents": []}, 404),
        ("/v1/info", None, 200),
        ("/healthz", None, 200),
        ("/metrics", None, 200),
    ],
)
def test_requests_and_replies_are_as_described(server, path, body, status):
    operation = closed(SPEC["paths"][path]["post" if body else "get"])
    if body:
        jsonschema.validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
    reply = fetch(server.http + path, body)
    assert reply.status == status, reply.body
    response, kind = operation["responses"]["200" if status == 200 else "default"], reply.headers.get_content_type()
    value = reply.json if kind == "application/json" else reply.body.decode()
    jsonschema.validate(value, response["content"][kind]["schema"])
