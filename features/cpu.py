"""The three towers on the CPU, through OpenVINO."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors import safe_open

from . import weights
from .cache import cached_file
from .checkpoints import WEIGHTS, Checkpoint
from .graph import GraphBuilder
from .recipes import PREPROCESSING, SMALL, Recipe, positions, to_patches
from .runtime import CompiledGraph, compile_graph, load_graph, ov
from .settings import EncoderSettings
from .tokenizer import Tokenizer
from .weights import Floats, Tower

PixelFunction = Callable[[NDArray[np.uint8]], Floats]


class CpuBackend:
    def __init__(self, settings: EncoderSettings) -> None:
        self._settings = settings

    def image_vectors(self, recipe: Recipe) -> PixelFunction:
        def build() -> ov.Model:
            tower = recipe.tower(self._settings.model_dir)
            return _builder(recipe, tower).image_vectors(recipe.positions(tower), recipe.masks)

        run = load_graph(recipe.fingerprint, build, self._settings)
        return lambda pixels: _in_batches(run, to_patches(pixels, recipe.patch)).reshape(-1, *recipe.shape)

    def image_tokens(self) -> PixelFunction:
        recipe = SMALL
        tower = recipe.tower(self._settings.model_dir)
        run = load_graph(f"{recipe.fingerprint}-tokens", lambda: _builder(recipe, tower).image_tokens(), self._settings)
        table = tower.positions

        @lru_cache(64)
        def grid(height: int, width: int) -> Floats:
            return positions(table, height // recipe.patch, width // recipe.patch, recipe.trained_grid)[None]

        return lambda pixels: _in_batches(run, to_patches(pixels, recipe.patch), grid(*pixels.shape[1:3]))

    def text_vector(self, checkpoint: Checkpoint) -> Callable[[str], Floats]:
        model_dir = self._settings.model_dir

        def build() -> ov.Model:
            return GraphBuilder(weights.siglip_text(checkpoint.verified_path(WEIGHTS, model_dir))).text_vectors()

        run = load_graph(f"text-{checkpoint.digests[WEIGHTS][:10]}-{PREPROCESSING}", build, self._settings)
        tokenize = Tokenizer(self._settings)
        path = checkpoint.path(WEIGHTS, model_dir)

        def verify(note: Path) -> None:
            note.write_bytes(bytes(checkpoint.verified_path(WEIGHTS, model_dir)))

        status = path.stat()  # the token table is read from this file, so it is checked whenever it has changed
        cached_file(self._settings.cache / f"verified-{status.st_size}-{status.st_mtime_ns}.txt", verify)

        def encode(sentence: str) -> Floats:
            with safe_open(path, "np") as tensors:  # mapped: of the 790 MB token table, only these rows are read
                table = tensors.get_slice("text_model.embeddings.token_embedding.weight")
                ids = tokenize(sentence)
                rows = {token: table[token : token + 1][0] for token in set(ids)}
                placed = tensors.get_tensor("text_model.embeddings.position_embedding.weight") + [rows[i] for i in ids]
            return run(placed[None, ::-1].copy())[0][0, 0]  # reversed: the last token is the pooled one

        return encode


def _in_batches(run: CompiledGraph, patches: NDArray[np.uint8], *shared: Floats) -> Floats:
    if run.model.input(0).partial_shape[0].is_dynamic:
        return run(patches, *shared)[0]
    return np.concatenate([run(image[None], *shared)[0] for image in patches])


def _builder(recipe: Recipe, tower: Tower) -> GraphBuilder:
    """One that quantises, unless this processor gets that wrong, as it would if 8-bit sums overflowed."""
    if recipe.float_layers is None:
        return GraphBuilder(tower)
    picture = Image.effect_mandelbrot((256, 256), (-2, -1.5, 1, 1.5), 30).convert("RGB")
    patches = to_patches(recipe.pixels(picture)[None], recipe.patch)
    builders = GraphBuilder(tower), GraphBuilder(tower, recipe.ranges(), recipe.split_layers)
    graphs = (builder.image_vectors(recipe.positions(tower)) for builder in builders)
    expected, found = (compile_graph(graph)(patches)[0].ravel() for graph in graphs)
    agrees = expected @ found >= 0.97 * np.linalg.norm(expected) * np.linalg.norm(found)
    return GraphBuilder(tower, recipe.ranges() if agrees else None, recipe.split_layers)
