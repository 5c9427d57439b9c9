import io
import socket

import grpc
import pytest
from PIL import ExifTags, Image

from bagrank.errors import InvalidInputError, NotFoundError
from bagrank.service import client_messages
from bagrank.service.client import AsyncClient, Client, ServerError, Stored
from bagrank.service.records import Failed
from tests.service.serving import cat, fetch, noisy_page, other


def scores(ranking):
    return [result.score for result in sorted(ranking.results, key=lambda result: result.index)]


def test_every_form_of_an_image_gets_the_same_score(client, trained, internet, tmp_path):
    data = cat(1)
    (tmp_path / "cat.jpg").write_bytes(data)
    stored = Stored(trained.store.bags("cat")[0].ids[1])
    (url,) = internet.add_images([data])
    forms = [data, tmp_path / "cat.jpg", str(tmp_path / "cat.jpg"), url, stored, Image.open(io.BytesIO(data))]
    found = scores(client.rerank("cat", forms))
    assert found[0] > 0.5
    assert found == pytest.approx([found[0]] * 6, abs=0.01)


def test_a_pil_image_keeps_its_orientation_and_may_have_any_mode(client):
    upright = Image.open(io.BytesIO(cat(2)))
    turned = upright.transpose(Image.Transpose.ROTATE_180)
    turned.getexif()[ExifTags.Base.Orientation] = 3
    first, second, third = scores(client.rerank("cat", [upright, turned, upright.convert("CMYK")]))
    assert first > 0.5
    assert [second, third] == pytest.approx([first, first], abs=1e-6)


def test_an_unreadable_local_file_is_that_images_error(client, tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(2**30)
    images = [tmp_path / "missing.jpg", tmp_path, tmp_path / "huge.jpg", Failed("no luck"), "a\0b", cat(1)]
    best, *rest = client.rerank("cat", images).results
    assert (best.index, best.error) == (5, None)
    errors = {result.index: result.error for result in rest if result.score == 0}
    assert "No such file" in errors[0]
    assert "can't be read" in errors[1]
    assert "1024 MiB" in errors[2]
    assert errors[3] == "no luck"
    assert errors[4]


@pytest.mark.parametrize("images", ["cat.jpg", b"bytes", [3], [None]])
def test_what_is_no_list_of_images_is_a_type_error(client, images):
    with pytest.raises(TypeError):
        client.rerank("cat", images)


async def test_streamed_and_async_calls_rank_as_one_message_does(client, server, monkeypatch, tmp_path):
    images = [*noisy_page(0), tmp_path / "missing.jpg"]
    whole = client.rerank("cat", images).results
    async with AsyncClient(server.grpc) as connected:
        assert (await connected.rerank("cat", images)).results == whole
        monkeypatch.setattr(client_messages, "STREAM_MESSAGE_BYTES", 10_000)
        assert (await connected.rerank("cat", iter(images))).results == whole
    assert client.rerank("cat", images).results == whole
    assert b'method="StreamRerank",status="OK"' in fetch(f"{server.http}/metrics").body


def test_a_list_over_the_message_limit_is_streamed(client):
    padded = [data + bytes(24 * 2**20) for data in (other(0), cat(1), other(1))]
    ranking = client.rerank("cat", padded)
    assert ranking.results[0].index == 1
    assert not any(result.error for result in ranking.results)


async def test_the_async_client_has_the_other_calls(server, internet):
    internet.results["tabby"] = internet.add_images(noisy_page(0))
    async with AsyncClient(server.grpc) as connected:
        steps = [step async for step in connected.learn("tabby", terms={"en": "tabby"}, engines="searxng")]
        assert steps[-1].category.model.version == 1
        assert (await connected.feedback("tabby", wrong=[other(0)])).version == 2
        assert "tabby" in [category.keyword for category in await connected.categories()]
        assert (await connected.category("Tabby")).bags
        await connected.delete("tabby")
        assert not (await connected.info()).read_only
        with pytest.raises(NotFoundError, match="tabby"):
            await connected.category("tabby")


def test_wrong_options_name_the_remedy(client):
    with pytest.raises(InvalidInputError, match="fast, balanced, thorough"):
        client.rerank("cat", [], effort="hard")
    with pytest.raises(InvalidInputError, match="Unicode"):
        client.rerank("\udcff", [])
    with pytest.raises(InvalidInputError, match="marked wrong"):
        client.feedback("cat", wrong=["missing.jpg"])


def test_one_detector_name_is_no_list_of_letters(client):
    with pytest.raises(NotFoundError, match="'whisker'"):
        client.rerank_with_parts("cat", [], "whisker")


def test_no_server_gives_an_error_with_the_address():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with Client(address) as connected, pytest.raises(ServerError, match=f"{address}.*bagrank serve") as caught:
            connected.rerank("cat", [])
    assert caught.value.code == grpc.StatusCode.UNAVAILABLE
