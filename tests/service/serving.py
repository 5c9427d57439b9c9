"""Photos and helpers for the tests of the server's fronts."""

import base64
import io
import json
import threading
import time
import urllib.error
import urllib.request
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bagrank.service.records import CancelledCallError
from bagrank.service.reranker import Reranker

SIDE = 160
OTHER_SUBJECTS = ("coffee.png", "rocket.jpg", "brick.png", "astronaut.png", "coins.png", "page.png", "grass.png")


def _cut(photo, seed):
    random = np.random.default_rng(seed)
    side = int(min(photo.size) * random.uniform(0.7, 0.98))
    x, y = (int((length - side) * random.uniform(0.3, 1)) for length in photo.size)
    part = photo.rotate(random.uniform(-12, 12)).crop((x, y, x + side, y + side)).resize((SIDE, SIDE))
    return part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if seed % 2 else part


@cache
def crop(name, seed):
    """A JPEG of a random part of one of scikit-image's photos."""
    file = io.BytesIO()
    _cut(Image.open(io.BytesIO((files("skimage.data") / name).read_bytes())).convert("RGB"), seed).save(file, "JPEG")
    return file.getvalue()


def nose(seed):
    """Where the nose is in `cat(seed)`: x, y, width and height."""
    mask = Image.new("L", (451, 300))
    mask.paste(255, (228, 208, 298, 272))
    left, top, right, bottom = _cut(mask, seed).getbbox()
    return left, top, right - left, bottom - top


def cat(seed):
    return crop("chelsea.png", seed)


def other(seed):
    return crop(OTHER_SUBJECTS[seed % len(OTHER_SUBJECTS)], seed)


def noisy_page(start, size=12):
    """Every third image, from the first, is no cat."""
    return [cat(seed) if seed % 3 else other(seed) for seed in range(3 * start, 3 * start + size)]


def data_uri(data):
    return "data:image/jpeg;base64," + base64.b64encode(data).decode()


def eventually(condition, seconds=30):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.01)
    return value


class Reply(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def fetch(url, body=None, headers=None, method=None, context=None):
    """GET, or POST bytes or a value as JSON. An error status is returned like any other."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        response = opener.open(urllib.request.Request(url, data, headers or {}, method=method), timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Reply(response.status, response.headers, response.read())


class HeldReranker(Reranker):
    """The real one, but a call for the query "hold" blocks its thread until it is released or cancelled."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.release = threading.Event()
        self.held = []
        self.cancelled = []

    def rerank(self, query, images, *, cancel=None, **options):
        if query == "hold":
            self.held.append(cancel)
            while not self.release.wait(0.01):
                if cancel.is_set():
                    self.cancelled.append(cancel)
                    raise CancelledCallError("cancelled")
            query = "cat"
        return super().rerank(query, images, cancel=cancel, **options)
