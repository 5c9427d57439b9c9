import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from bagrank.features import graph
from bagrank.features.cache import cached_file
from bagrank.features.checkpoints import DINOV2, SIGLIP2, TOKENIZER, WEIGHTS, ModelUnavailableError
from bagrank.features.cpu import CpuBackend
from bagrank.features.encoders import Encoders, NeuralEncoder
from bagrank.features.recipes import BASE, SMALL, to_patches
from bagrank.features.regions import REGIONS
from bagrank.features.runtime import compile_graph, op, ov
from bagrank.features.settings import EncoderSettings
from bagrank.features.tokenizer import LENGTH, Tokenizer
from bagrank.features.weights import Linear
from tests.photos import photo

PHOTOS = [photo(name) for name in ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png")]
ENCODE_CAT = """
import sys
from bagrank.features.encoders import Encoders
from tests.photos import photo
print(*Encoders().small.encode(photo("chelsea.png")))
assert not any(name.startswith(("torch", "openvino_telemetry")) for name in sys.modules)
"""


@pytest.fixture(scope="module")
def reference():
    pytest.importorskip("transformers", reason="the reference needs the extra `torch`")
    from bagrank.features.torch_backend import TorchBackend

    return Encoders(backend=TorchBackend(EncoderSettings()))


@pytest.fixture(scope="module")
def tokenizer_pair():
    stock = tokenizers.Tokenizer.from_file(str(SIGLIP2.path(TOKENIZER, None)))
    stock.no_padding()
    return Tokenizer(EncoderSettings()), stock


def cosines(ours, theirs):
    return [ours.encode(image) @ theirs.encode(image) for image in PHOTOS]


def encode_cat(request, **environment):
    command = [
        sys.executable,
        "-P",
        "-c",
        f"import sys; sys.path.append({str(request.config.rootpath)!r})\n{ENCODE_CAT}",
    ]
    return np.array(subprocess.check_output(command, env=os.environ | environment).split(), float)


def test_float_vectors_match_transformers(encoders, reference):
    unquantised = NeuralEncoder(replace(SMALL, float_layers=None), lambda: CpuBackend(encoders.settings))
    assert min(cosines(unquantised, reference.small)) > 0.998
    assert min(cosines(encoders.stock, reference.stock)) > 0.998
    for sentence in ("this is a photo of a cat.", "Schraubenschlüssel", "イルカ"):
        assert encoders.text(sentence) @ reference.text(sentence) > 0.999


def test_quantised_vectors_stay_close(encoders, reference):
    assert min(cosines(encoders.small, reference.small)) > 0.985
    for image in PHOTOS:
        of_regions = (encoders.base.encode(image).astype(float) * reference.base.encode(image)).sum(axis=1)
        assert of_regions.shape == (len(REGIONS),)
        assert of_regions[0] > 0.985
        assert of_regions.min() > 0.96


def test_the_coarse_tower_estimates_the_full_one_in_both_backends(encoders, reference):
    for image in PHOTOS:
        found = encoders.coarse.encode(image).astype(float)
        assert found[0] @ reference.coarse.encode(image)[0] > 0.96
        assert (found * encoders.base.encode(image)).sum(axis=1).mean() > 0.8


@pytest.mark.parametrize("size", [(224, 224), (56, 84), (280, 140)])
def test_patch_tokens_match_transformers(encoders, reference, size):
    pixels = np.asarray(PHOTOS[0].resize(size))[None]
    for ours, theirs in zip(encoders.small.tokens(pixels), reference.small.tokens(pixels), strict=True):
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.985


def test_pinned_values(encoders):
    """If these move, raise PREPROCESSING: stored vectors would no longer fit new ones."""
    assert encoders.small.fingerprint == "dinov2-9caa362111"
    assert encoders.small.encode(PHOTOS[0])[:5] == pytest.approx([-0.042, -0.025, -0.132, -0.019, 0.036], abs=0.012)
    assert encoders.base.encode(PHOTOS[0])[0, :5] == pytest.approx([-0.008, 0.001, -0.008, -0.029, 0.034], abs=0.012)
    assert encoders.text("this is a photo of a cat.")[:5] == pytest.approx(
        [-0.006, 0.022, -0.006, 0.009, 0.369], abs=0.002
    )


@pytest.mark.parametrize("name", ["small", "base", "coarse"])
def test_a_vector_does_not_depend_on_its_batch(encoders, name):
    encoder = getattr(encoders, name)
    pixels = [encoder.recipe.pixels(image) for image in PHOTOS]
    alone = np.array([encoder.encode(image) for image in PHOTOS])
    for size in (2, 3, 4):
        assert np.array_equal(encoder.encode_pixels(pixels[:size]), alone[:size])


@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE_VNNI"])
def test_processors_without_bf16_agree(encoders, request, instructions):
    assert encode_cat(request, ONEDNN_MAX_CPU_ISA=instructions) @ encoders.small.encode(PHOTOS[0]) > 0.985


def test_the_graph_for_vnni_gives_the_same_regions_in_batches(encoders, monkeypatch):
    """Only the matrix products' form is forced. The weights keep the headroom that any processor may need."""
    monkeypatch.setattr(graph, "has_vnni", lambda: True)
    monkeypatch.setattr(graph, "_largest_sum", lambda weights: 2 * np.abs(weights).max(axis=1, keepdims=True))
    tower = BASE.tower(None)
    run = compile_graph(
        graph.GraphBuilder(tower, BASE.ranges(), BASE.split_layers).image_vectors(BASE.positions(tower), BASE.masks)
    )
    (found,) = run(to_patches(np.stack([BASE.pixels(image) for image in PHOTOS[:2]]), BASE.patch))
    for regions, image in zip(found, PHOTOS, strict=False):
        assert ((regions * encoders.base.encode(image)).sum(axis=1) / np.linalg.norm(regions, axis=1)).min() > 0.96


def test_8_bit_sums_cannot_overflow_without_vnni(monkeypatch):
    """The worst case: every input at its highest level, and neighbouring weights at their largest."""
    monkeypatch.setattr(graph, "has_vnni", lambda: False)
    weight = np.random.default_rng(0).choice([-1, 1, 0.5], (16, 64)).astype(np.float32)
    inputs = op.parameter([1, 8, 64], np.float32)
    product = graph._linear_in_8_bits(inputs, Linear(weight, np.zeros(16)), np.zeros(1), np.ones(1))
    (found,) = compile_graph(ov.Model([product], [inputs]))(np.ones((1, 8, 64), np.float32))
    assert found[0, 0] == pytest.approx(weight.sum(axis=1), abs=0.6)


def test_a_second_start_needs_no_network(encoders, request):
    expected = encoders.small.encode(PHOTOS[0])
    assert encode_cat(request, HF_ENDPOINT="http://127.0.0.1:9") == pytest.approx(expected, abs=1e-6)


def test_no_network_at_the_first_start_names_the_remedy(bagrank, tmp_path):
    PHOTOS[0].save(tmp_path / "cat.jpg")
    nothing_cached = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "BAGRANK_CACHE_DIR": str(tmp_path)}
    done = bagrank("rerank", "cat", tmp_path / "cat.jpg", env=nothing_cached, check=False)
    assert done.returncode == 1
    assert "BAGRANK_MODEL_DIR" in done.stderr


def test_an_endless_timeout_for_the_hub_still_connects(bagrank, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

    asked = []
    PHOTOS[0].save(tmp_path / "cat.jpg")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_HUB_CACHE": str(tmp_path), "BAGRANK_CACHE_DIR": str(tmp_path), "HF_HUB_ETAG_TIMEOUT": "1500000000"}
        env["HF_ENDPOINT"] = f"http://localhost:{hub.server_port}"
        done = bagrank("rerank", "cat", tmp_path / "cat.jpg", env=env, check=False)
        hub.shutdown()
    assert any(path.endswith(WEIGHTS) for path in asked), done.stderr


def test_a_local_folder_is_used_and_checked(encoders, tmp_path):
    local = EncoderSettings(model_dir=str(tmp_path), cache_dir=str(tmp_path / "cache"))
    file = tmp_path / "dinov2-small" / WEIGHTS
    with pytest.raises(ModelUnavailableError, match="is missing"):
        Encoders(local).small.encode(PHOTOS[0])
    whole = DINOV2.path(WEIGHTS, None).read_bytes()
    file.parent.mkdir()
    file.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ModelUnavailableError, match="is damaged"):
        Encoders(local).small.encode(PHOTOS[0])
    file.write_bytes(whole)
    assert min(cosines(Encoders(local).small, encoders.small)) > 0.99


def test_a_damaged_cache_file_is_made_again(tmp_path):
    writes = []

    def write(path):
        writes.append(path.write_bytes(b"sound"))

    file = cached_file(tmp_path / "model.blob", write)
    assert (cached_file(file, write).read_bytes(), len(writes)) == (b"sound", 1)
    file.write_bytes(b"sounD")
    assert (cached_file(file, write).read_bytes(), len(writes)) == (b"sound", 2)


@settings(max_examples=200)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="<[\n\t▁"), max_size=20)
    | st.lists(st.sampled_from(["wrist", "watches", "Hubschrauber", "리볼버", "عقرب", "椅子", "12.5"])).map(" ".join)
)
def test_the_small_tokenizer_gives_the_stock_ids(tokenizer_pair, text):
    ours, stock = tokenizer_pair
    expected = stock.encode(text).ids
    assert ours(text) == (expected + [0] * LENGTH)[:LENGTH] or len(expected) > LENGTH


def test_long_text_is_cut_and_token_names_stay_text(tokenizer_pair):
    ours, _ = tokenizer_pair
    assert ours("cat " * 200).index(1) == LENGTH - 1
    assert ours("<eos> cat").count(1) == 1
