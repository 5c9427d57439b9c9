"""Choose the 8-bit input ranges of an encoder's matrix products from sample pictures."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from .graph import GraphBuilder, Ranges
from .recipes import Recipe, to_patches
from .runtime import compile_graph
from .weights import Floats

_GELU_MINIMUM = -0.171


def measure_ranges(recipe: Recipe, images: Iterable[Image.Image], model_dir: str | None) -> Ranges:
    tower = recipe.tower(model_dir)
    builder = GraphBuilder(tower)
    graph = builder.image_vectors(recipe.positions(tower), recipe.masks)
    names = [name for name in builder.taps if name not in (recipe.float_layers or ())]
    graph.add_outputs([builder.taps[name][0].output(0) for name in names])
    run = compile_graph(graph)
    seen: dict[str, list[Floats]] = {name: [] for name in names}
    for image in images:
        for name, (inputs,) in zip(names, run(to_patches(recipe.pixels(image)[None], recipe.patch))[1:], strict=True):
            seen[name].append(np.stack([inputs.min(axis=0), inputs.max(axis=0), inputs.std(axis=0)]))
    return {name: _range(name, np.stack(seen[name]), builder.taps[name][1]) for name in names}


def _range(name: str, seen: Floats, weight: Floats) -> Floats:
    low, high, spread = seen[:, 0].min(axis=0), seen[:, 1].max(axis=0), seen[:, 2].mean(axis=0)
    if name.endswith(("qkv", "up")):  # rotated and standardised: all channels are alike
        return np.array([[-1], [1]], np.float32) * np.percentile(np.maximum(-low, high), 95)
    # As in SmoothQuant, a channel's step splits the error between inputs and weights. Channels share one
    # multiple of it, which leaves room for pictures unlike the sample; the few wilder ones keep their own range.
    influence = np.linalg.norm(weight, axis=0)
    balance = np.sqrt((spread + 0.01) / (influence + 0.01 * influence.mean()))
    needed = 1.1 * np.maximum(high - low, 0.01)
    span = np.maximum(needed, balance * np.percentile(needed / balance, 98))
    start = np.full_like(low, _GELU_MINIMUM) if name.endswith("down") else (low + high - span) / 2
    start = np.round(start / span * 255) * span / 255  # zero, the most common input, is a level
    return np.stack([start, start + span])
