"""Learn the visual words and the SIFT background: `python -m bagrank.features.sift_vocabulary FOLDER`."""

from pathlib import Path

import numpy as np
import typer
from safetensors.numpy import save_file
from sklearn.cluster import KMeans

from .decode import decode
from .sift import DATA, SIDE, SiftEncoder, describe

WORDS = 128
NEGATIVES = 400


def learn(pictures: list[bytes], words: int = WORDS, negatives: int = NEGATIVES) -> dict[str, np.ndarray]:
    """Cluster every eighth descriptor into words, then the pictures' word counts into negatives."""
    described = [describe(decode(picture, SIDE)) for picture in pictures]
    vocabulary = _centres(np.concatenate([descriptors[::8] for descriptors, _ in described]), words).astype(np.float16)
    encoder = SiftEncoder(vocabulary)
    background = _centres(np.stack([encoder.count_words(*found) for found in described]), negatives).clip(0)
    levels = np.rint(255 * background / background.max(axis=1, keepdims=True))
    return {"vocabulary": vocabulary, "background": levels.astype(np.uint8)}


def _centres(rows: np.ndarray, count: int) -> np.ndarray:
    search = KMeans(count, init="random", n_init=1, max_iter=30, random_state=0)  # pyright: ignore[reportArgumentType]
    return search.fit(rows).cluster_centers_


def main(folder: Path) -> None:
    """FOLDER holds general pictures and nothing else."""
    save_file(learn([path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()]), DATA)


if __name__ == "__main__":
    typer.run(main)
