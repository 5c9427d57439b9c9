"""Reranking beside stock SigLIP 2, timed at a gRPC client from bytes to reply, with nothing cached.

Run as `python -m bagrank.tools.bench.rerank --data FOLDER`.
"""

import asyncio
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, NamedTuple

import numpy as np
import typer
from PIL import Image

from ...corpus.lists.sources import image_files
from ...corpus.store import Store
from ...features.decode import decode
from ...features.encoders import Encoders
from ...mil.metrics import average_precision
from ...service.client import Client
from ...service.datasets.transfer import import_images
from ...service.records import Ranking
from ...service.reranker import Reranker
from ...service.scoring.meaning import prompt
from ...service.server.app import local_server
from ..cli.common import print_table, stdout
from ..evaluation.labelled_lists import LabelledList, read_lists
from ..evaluation.scoring import scores_in_order
from .processes import Peer, faster_dtype, peer

PEER_LISTS = 5
PEER_IMAGES = 100
"""The peer is timed on no more images than this; its time is linear."""


class Sides(NamedTuple):
    reranker: Reranker
    client: Client
    peer: Peer

    def ours(self, query: str, files: Sequence[Path]) -> tuple[float, Ranking]:
        images = [file.read_bytes() for file in files]
        self.reranker.pictures.clear_cache()
        self.reranker.encoders.clear_cache()
        start = time.perf_counter()
        ranking = self.client.rerank(query, images)
        return time.perf_counter() - start, ranking

    def theirs(self, query: str, files: Sequence[Path]) -> float:
        return self.peer.seconds(query, files[:PEER_IMAGES]) * max(1, len(files) / PEER_IMAGES)


def compare_on_lists(sides: Sides, lists: Sequence[LabelledList]) -> None:
    files = list(dict.fromkeys(file for one in lists for file in one.images))
    stock = sides.reranker.encoders.stock
    sides.reranker.pictures.matrix(stock, files[:8])
    start = time.perf_counter()
    vectors = dict(zip(files, sides.reranker.pictures.matrix(stock, files), strict=True))
    stock_seconds = (time.perf_counter() - start) / len(files)
    seconds, peer_seconds, reads = [], [], []
    precisions: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for index, one in enumerate(lists):
        took, ranking = sides.ours(one.query, one.images)
        seconds.append(took)
        reads.append(ranking.reads)
        if index % -(-len(lists) // PEER_LISTS) == 0:
            peer_seconds.append(sides.theirs(one.query, one.images) / len(one.images))
        if any(one.relevant):
            zero_shot = np.array([vectors[file] for file in one.images]) @ sides.reranker.encoders.text(
                prompt(one.query)
            )
            ours, theirs = (average_precision(one.relevant, s) for s in (scores_in_order(ranking), zero_shot))
            precisions[one.suite].append((ours, theirs))
    ours, theirs = np.mean([np.mean(suite, axis=0) for suite in precisions.values()], axis=0)
    each, peer_each = sum(seconds) / sum(len(one.images) for one in lists), median(peer_seconds)
    rows = [
        (f"SigLIP 2, PyTorch {sides.peer.dtype}", peer_each, theirs, "all"),
        ("SigLIP 2, our runtime, images only", stock_seconds, theirs, "all"),
        ("bagrank, new query", each, ours, f"{fmean(reads):.1f}"),
    ]
    print_table(
        ("Ranker", "ms an image", "Speed", "Mean AP", "Reads a list"),
        [(name, f"{1000 * took:.1f}", f"{peer_each / took:.1f}x", f"{ap:.4f}", read) for name, took, ap, read in rows],
        f"{len(lists)} lists",
    )
    stdout.print("SigLIP 2's AP is from our runtime, whose vectors the tests hold to PyTorch's.")


def compare_on_sizes(sides: Sides, data: Path, scratch: Path) -> None:
    photos = image_files(data / "photos")
    cases = {
        "100 photos": photos,
        "10 photos": photos[:10],
        "1,000 images": [*image_files(data / "objects"), *image_files(data / "flowers")][:1000],
        "100 thumbnails of 75 px": _resized(photos, (75, 75), scratch),
        "20 photos of 12 megapixels": _resized(photos[:20], (4000, 3000), scratch),
    }
    assert sides.reranker.store
    asyncio.run(import_images(sides.reranker.store, "leopard", [str(data / "crawls/real/leopard")]))
    sides.reranker.train("leopard")
    rows = []
    for name, files in cases.items():
        theirs = min(sides.theirs("sunflower", files) for _ in range(2))
        ours = [min(sides.ours(query, files)[0] for _ in range(2)) for query in ("sunflower", "leopard")]
        rows.append((name, f"{theirs:.2f} s", *(f"{took:.2f} s, {theirs / took:.1f}x" for took in ours)))
    print_table(("List", "Peer", "New query", "Trained model"), rows, "The better of two calls")


def _resized(files: Sequence[Path], size: tuple[int, int], folder: Path) -> list[Path]:
    """With grain, so that an enlarged photo compresses no better than a camera's."""
    grain = Image.effect_noise(size, 64).convert("RGB")
    copies = [folder / f"{size[0]}-{number}.jpg" for number in range(len(files))]
    for file, copy in zip(files, copies, strict=True):
        Image.blend(decode(file.read_bytes()).resize(size), grain, 0.05).save(copy, quality=90)
    return copies


def main(
    data: Annotated[Path, typer.Option(help="The evaluation data.")],
    every: Annotated[int, typer.Option(min=0, help="Use every Nth list; 0 skips the lists.")] = 1,
) -> None:
    warm_up = image_files(data / "photos")[:16]
    with tempfile.TemporaryDirectory() as scratch, peer(faster_dtype(warm_up)) as running:
        reranker = Reranker(Store.open(Path(scratch) / "store"), Encoders())
        with local_server(reranker) as address, Client(address) as client:
            sides = Sides(reranker, client, running)
            sides.ours("warm-up", warm_up)
            sides.theirs("warm-up", warm_up)
            if every:
                compare_on_lists(sides, read_lists(data / "lists.json")[::every])
            compare_on_sizes(sides, data, Path(scratch))


if __name__ == "__main__":
    typer.run(main)
