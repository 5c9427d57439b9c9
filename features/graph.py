"""One builder for the three transformer towers, in floating point or with 8-bit matrix products."""

from collections.abc import Collection
from typing import Any

import numpy as np

from .runtime import has_vnni, op, ov
from .weights import HEAD_WIDTH, Block, Floats, Linear, Norm, Tower

Node = Any
Ranges = dict[str, Floats]
"""For each matrix product to run in 8 bits, by name: the lowest and highest input, as (2, channels or 1)."""
WILD_NEURONS = 16


def _floats(values: Any) -> Node:
    return op.constant(np.ascontiguousarray(values, dtype=np.float32))


def _ints(*values: int) -> Node:
    return op.constant(np.array(values, np.int64))


def _model(outputs: list[Node], inputs: list[Node]) -> ov.Model:
    return ov.Model(outputs, inputs)  # pyright: ignore[reportGeneralTypeIssues] (its stubs are wrong)


def _first_token(tokens: Node) -> Node:
    return op.slice(tokens, _ints(0), _ints(1), _ints(1), _ints(1))


def _standardise(tokens: Node) -> Node:
    return op.mvn(tokens, _ints(-1), True, 1e-6, "inside_sqrt")


def _spreading_rotation(width: int) -> Floats:
    """An orthogonal matrix that spreads each channel over all, and commutes with standardising.

    It is circulant with a chirp for a spectrum: every frequency has gain 1 and the mean is left alone. In the rotated
    residual stream no channel is an outlier, so one 8-bit range fits them all.
    """
    column = np.fft.irfft(np.exp(1j * np.pi * np.arange(width // 2 + 1) ** 2 / width))
    return column[np.subtract.outer(np.arange(width), np.arange(width))].astype(np.float32)


class GraphBuilder:
    """Builds one graph. `taps` then holds each named matrix product's input and weights, to calibrate by.

    Of the 8-bit products in `split`, the few neurons with the widest ranges stay in float.
    """

    def __init__(self, tower: Tower, ranges: Ranges | None = None, split: Collection[str] = ()) -> None:
        self._tower = tower
        self._split = split
        self._ranges = dict(ranges or {})
        self._width = len(tower.final.scale)
        self._rotation = _spreading_rotation(self._width)
        self.batch = 1 if ranges and not has_vnni() else -1
        """The images that the graph takes at once, or -1 for any number."""
        self.taps: dict[str, tuple[Node, Floats]] = {}

    def image_vectors(self, positions: Floats, masks: np.ndarray | None = None) -> ov.Model:
        """From (batch, patches, pixel values) to (batch, regions, width). `masks` has each region's patches."""
        patches = self._patch_input(len(positions))
        tokens = self._embed(patches, _floats(positions[None] @ self._rotation.T))
        pool = self._tower.pool
        tokens = self._encode(tokens, first_only=pool is None)
        return _model([self._finish(tokens) if pool is None else self._pool(tokens, pool, masks)], [patches])

    def image_tokens(self) -> ov.Model:
        """From any number of patches, and their positions as (1, patches, width), to every token."""
        patches, positions = self._patch_input(-1), op.parameter([1, -1, self._width], np.float32)
        tokens = self._embed(patches, op.matmul(positions, _floats(self._rotation), False, True))
        return _model([self._finish(self._encode(tokens, first_only=False))], [patches, positions])

    def text_vectors(self) -> ov.Model:
        """From (1, tokens, width), with the token to pool first and the positions added, to (1, 1, width)."""
        assert self._tower.head is not None
        embedded = op.parameter([1, *self._tower.positions.shape], np.float32)
        tokens = self._encode(op.matmul(embedded, _floats(self._rotation), False, True), first_only=True)
        return _model([self._linear(self._finish(tokens), self._tower.head)], [embedded])

    def _patch_input(self, count: int) -> Node:
        assert self._tower.patches is not None
        return op.parameter([self.batch, count, self._tower.patches.weight.shape[1]], np.uint8)

    def _embed(self, patches: Node, positions: Node) -> Node:
        assert self._tower.patches is not None
        centred = op.subtract(op.convert(patches, "f32"), _floats(128))
        tokens = op.add(self._linear(centred, self._writing(self._tower.patches)), positions)
        if self._tower.class_token is None:
            return tokens
        return op.concat([self._repeated(self._rotation @ self._tower.class_token, like=tokens), tokens], 1)

    def _repeated(self, token: Floats, like: Node, count: int = 1) -> Node:
        batch = op.gather(op.shape_of(like), _ints(0), op.constant(0))
        return op.broadcast(_floats(token), op.concat([batch, _ints(count, self._width)], 0))

    def _encode(self, tokens: Node, first_only: bool) -> Node:
        for layer, block in enumerate(self._tower.blocks):
            block = self._with_one_range_for_values(block, f"{layer}.out")
            qkv = self._reading(self._scaled(block.qkv))
            queries, keys, values = self._projections(_standardise(tokens), qkv, f"{layer}.qkv")
            if first_only and layer == len(self._tower.blocks) - 1:
                queries, tokens = _first_token(queries), _first_token(tokens)
            attended = self._attend(queries, keys, values)
            tokens = op.add(tokens, self._linear(attended, self._writing(block.out), f"{layer}.out"))
            tokens = self._feed_forward(tokens, self._reading(block.up), self._writing(block.down), str(layer))
        return _standardise(tokens)

    def _with_one_range_for_values(self, block: Block, name: str) -> Block:
        """Attention only averages values, so each channel's scaling moves into the matrix that makes them."""
        if name not in self._ranges:
            return block
        low, high = self._ranges[name]
        middle, reach = (high + low) / 2, (high - low) / 2
        self._ranges[name] = np.array([[-1], [1]], np.float32)
        before = (2 * self._width, 0)
        centred = Linear(block.qkv.weight, block.qkv.bias - np.pad(middle, before))
        qkv = centred.scaled(np.pad(1 / reach, before, constant_values=1))
        return block._replace(qkv=qkv, out=block.out.after(Norm(reach, middle)))

    def _finish(self, standardised: Node) -> Node:
        identity = Linear(np.eye(self._width, dtype=np.float32), np.zeros(self._width, np.float32))
        return self._linear(standardised, self._reading(identity.after(self._tower.final)))

    def _pool(self, standardised: Node, pool: Block, masks: np.ndarray | None) -> Node:
        qkv = self._scaled(pool.qkv)
        keys, values = self._projections(standardised, self._reading(qkv.rows(self._width)), "pool.qkv")
        probe = self._repeated(qkv.bias[: self._width], standardised, 1 if masks is None else len(masks))
        attended = self._attend(probe, keys, values, masks)
        return self._feed_forward(self._linear(attended, pool.out), pool.up, pool.down, "pool")

    def _projections(self, inputs: Node, layer: Linear, name: str) -> list[Node]:
        """One product for each `width` rows, which is faster than splitting the result of one."""
        starts = range(0, len(layer.bias), self._width)
        parts = [self._linear(inputs, layer.rows(start, start + self._width), name) for start in starts]
        self.taps[name] = inputs, layer.weight
        return parts

    def _attend(self, queries: Node, keys: Node, values: Node, masks: np.ndarray | None = None) -> Node:
        """With `masks`, each query attends to one region."""

        def by_head(tokens: Node) -> Node:
            heads = op.reshape(tokens, _ints(0, 0, self._width // HEAD_WIDTH, HEAD_WIDTH), True)
            return op.transpose(heads, _ints(0, 2, 1, 3))

        logits = op.matmul(by_head(queries), by_head(keys), False, True)
        if masks is not None:
            logits = op.add(logits, _floats(np.where(masks, 0, -1e4)[None, None]))
        attention = op.softmax(logits, 3)
        mixed = op.transpose(op.matmul(attention, by_head(values), False, False), _ints(0, 2, 1, 3))
        return op.reshape(mixed, _ints(0, 0, self._width), True)

    def _feed_forward(self, tokens: Node, up: Linear, down: Linear, name: str) -> Node:
        standardised, ranges = _standardise(tokens), self._ranges.get(f"{name}.down")
        # The exact GELU is the faster one, and 8 bits can't tell it from its approximation.
        kind = "TANH" if self._tower.tanh_gelu and ranges is None else "ERF"
        if ranges is not None and f"{name}.down" in self._split:
            is_wild = _widest(np.ptp(ranges, axis=0) * np.linalg.norm(down.weight, axis=0))
            wild = op.gelu(self._linear(standardised, Linear(up.weight[is_wild], up.bias[is_wild])), kind)
            tokens = op.add(tokens, self._linear(wild, Linear(down.weight[:, is_wild], down.bias)))
            down = Linear(down.weight * ~is_wild, np.zeros_like(down.bias))
        hidden = op.gelu(self._linear(standardised, up, f"{name}.up"), kind)
        return op.add(tokens, self._linear(hidden, down, f"{name}.down"))

    def _scaled(self, qkv: Linear) -> Linear:
        return qkv.scaled(np.repeat(np.array([HEAD_WIDTH**-0.5, 1, 1], np.float32), self._width))

    def _reading(self, layer: Linear) -> Linear:
        return Linear(layer.weight @ self._rotation.T, layer.bias)

    def _writing(self, layer: Linear) -> Linear:
        return Linear(self._rotation @ layer.weight, self._rotation @ layer.bias)

    def _linear(self, inputs: Node, layer: Linear, name: str = "") -> Node:
        if name:
            self.taps[name] = inputs, layer.weight
        if name in self._ranges:
            return _linear_in_8_bits(inputs, layer, *self._ranges[name])
        return op.add(op.matmul(inputs, _floats(layer.weight), False, True), _floats(layer.bias[None, None]))


def _widest(reaches: Floats) -> np.ndarray:
    return reaches >= np.sort(reaches)[-WILD_NEURONS]


def _linear_in_8_bits(inputs: Node, layer: Linear, low: Floats, high: Floats) -> Node:
    """Inputs become 0 to 255 within fixed ranges, so an image's vector never depends on the rest of its batch."""
    step = (high - low) / 255
    per_level = layer.weight * step
    scales = _largest_sum(per_level).clip(min=1e-20) / 127
    integers = np.round(per_level / scales)
    bias = layer.bias + (integers * scales * (low / step)).sum(axis=1)

    def levels(values: Node, *shape: int) -> Node:
        return op.fake_quantize(values, *(_floats(np.reshape(bound, shape)) for bound in (low, high, 0, 255)), 256)

    def weight(*shape: int) -> Node:
        constant = op.constant(integers.astype(np.int8).reshape(integers.shape + shape))
        return op.multiply(op.convert(constant, "f32"), _floats(scales.reshape(scales.shape + shape)))

    if has_vnni():
        return op.add(op.matmul(levels(inputs, 1, 1, -1), weight(), False, True), _floats(bias[None, None]))
    # Without VNNI, OpenVINO's 8-bit matrix product is no faster than float, but its 1 x 1 convolution is twice as fast.
    is_static = inputs.get_output_partial_shape(0).is_static  # only then can the faster order be compiled
    tokens = op.reshape(levels(inputs, 1, 1, -1) if is_static else inputs, _ints(0, 0, 1, per_level.shape[1]), True)
    column = op.transpose(tokens, _ints(0, 3, 1, 2))
    column = column if is_static else levels(column, 1, -1, 1, 1)
    product = op.convolution(column, weight(1, 1), [1, 1], [0, 0], [0, 0], [1, 1])
    rows = op.transpose(op.add(product, _floats(bias[None, :, None, None])), _ints(0, 2, 3, 1))
    return op.reshape(rows, _ints(0, 0, len(bias)), True)


def _largest_sum(weights: Floats) -> Floats:
    """What must fit in 8 bits, for each row. Without VNNI, two neighbouring products are first added in 16 bits."""
    largest = np.abs(weights).max(axis=1, keepdims=True)
    if has_vnni():
        return largest
    return np.maximum(largest, np.abs(weights[:, ::2] + weights[:, 1::2]).max(axis=1, keepdims=True))
