"""Time and memory of `clean` without its encoders: `python -m bagrank.tools.bench.clean_scale IMAGES`.

The pictures are made, 96 pixels wide, in 20 classes. So are their vectors.
"""

import resource
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from ...features.checkpoints import Checkpoint
from ...features.encoders import Encoders
from ...features.recipes import BASE, Recipe
from ...service.datasets.clean import clean
from ...service.datasets.cleaning.classes import from_folder
from ..cli.common import stdout

CLASSES = 20


class MadeVectors:
    """A backend whose vectors are a projection of 8 x 8 pixels. It counts the pictures that it sees."""

    pictures = 0

    def image_vectors(self, recipe: Recipe) -> Callable[[np.ndarray], np.ndarray]:
        projection = np.random.default_rng(0).standard_normal((8 * 8 * 3, recipe.dimensions), np.float32)

        def encode(pixels: np.ndarray) -> np.ndarray:
            self.pictures += len(pixels) * recipe.has_regions
            places = np.linspace(8, recipe.side - 9, 8).astype(int)
            vectors = (pixels[:, places[:, None], places].reshape(len(pixels), -1) - np.float32(127.5)) @ projection
            return np.repeat(vectors[:, None], recipe.shape[0], axis=1) if recipe.has_regions else vectors

        return encode

    def image_tokens(self) -> Callable[[np.ndarray], np.ndarray]:
        raise NotImplementedError("`clean` reads no patches")

    def text_vector(self, checkpoint: Checkpoint) -> Callable[[str], np.ndarray]:
        return lambda text: np.random.default_rng(zlib.crc32(text.encode())).standard_normal(
            BASE.dimensions, np.float32
        )


def made_picture(kind: int, number: int) -> Image.Image:
    """Pictures of a kind share a layout of colours."""
    layout = np.random.default_rng(kind).uniform(0, 255, (4, 4, 3)).repeat(3, axis=0).repeat(3, axis=1)
    own = np.random.default_rng([kind, number]).uniform(0, 255, layout.shape)
    return Image.fromarray((0.6 * layout + 0.4 * own).astype(np.uint8)).resize((96, 96), Image.Resampling.BICUBIC)


def main(images: int) -> None:
    seconds, last = defaultdict[str, float](float), ["Listing", 0.0]

    def progress(stage: str, done: int, total: int) -> None:
        seconds[last[0]] += time.process_time() - last[1]
        last[:] = stage, time.process_time()

    with tempfile.TemporaryDirectory() as scratch:
        for number in range(images):
            file = Path(scratch, "in", f"c{number % CLASSES}", f"{number}.jpg")
            file.parent.mkdir(parents=True, exist_ok=True)
            made_picture(number % CLASSES, number).save(file)
        last[1] = time.process_time()
        classes, encoders = from_folder(Path(scratch, "in")), Encoders(backend=MadeVectors())
        cleaned = clean(classes, Path(scratch, "out"), encoders, progress=progress)
        progress("", 0, 0)
    stdout.print({stage: round(spent, 1) for stage, spent in seconds.items()}, cleaned.left_out)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    stdout.print(f"{images} images: {sum(seconds.values()):.0f} s of CPU time, {megabytes} MB at the peak")


if __name__ == "__main__":
    typer.run(main)
