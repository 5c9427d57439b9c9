"""The labels that a detector keeps: each image with its boxes, so that they outlive the files and the encoder."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from ...corpus.records import content_id
from ...detector.boxes import as_boxes
from ...detector.model import MAX_UNIT
from ...features.decode import decode, inspect
from .inputs import ImageFile, Labelled

_MOST_BYTES = 2**19  # of an image that is kept as it is


class _Kept(msgspec.Struct):
    id: str
    data: bytes
    scale: float | None
    boxes: list[list[float]]
    ignored: list[list[float]]
    angles: list[float] | None


def pack(labelled: Sequence[Labelled]) -> bytes:
    return msgspec.msgpack.encode([_keep(image) for image in labelled])


def unpack(data: bytes) -> list[Labelled]:
    return [
        Labelled(
            ImageFile(lambda one=one: one.data, one.id),
            as_boxes(one.boxes),
            as_boxes(one.ignored),
            None if one.angles is None else np.array(one.angles),
            one.scale,
        )
        for one in (msgspec.msgpack.decode(data, type=list[_Kept]) if data else [])
    ]


def merged(old: Sequence[Labelled], new: Sequence[Labelled]) -> list[Labelled]:
    """New boxes replace an image's old ones, whether they were drawn on it or on the copy that was kept."""
    images = {image.file.id: image for image in old}
    copies = {content_id(image.file.read()): image for image in old}
    for image in new:
        if copy := copies.get(image.file.id):
            boxes, ignored = (rows / (copy.scale or 1) for rows in (image.boxes, image.ignored))
            images[copy.file.id] = replace(copy, boxes=boxes, ignored=ignored, angles=image.angles)
        else:
            images[image.file.id] = image
    return list(images.values())


def _keep(image: Labelled) -> _Kept:
    """A large file becomes a JPEG with no more pixels than training ever uses. A copy is never copied again."""
    data, scale = image.file.read(), image.scale
    if len(data) > _MOST_BYTES and scale is None:
        _, width, height = inspect(data)
        scale = min(1.0, MAX_UNIT / math.sqrt(width * height))
        size, file = (max(1, round(width * scale)), max(1, round(height * scale))), io.BytesIO()
        decode(data, min(size)).resize(size).save(file, "JPEG", quality=92)
        data = file.getvalue()
    angles = None if image.angles is None else image.angles.tolist()
    return _Kept(image.file.id, data, scale, image.boxes.tolist(), image.ignored.tolist(), angles)
