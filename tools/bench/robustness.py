"""What ten marks gain on the real lists, and what three junk bags cost on Caltech-7.

Run as `python -m bagrank.tools.bench.robustness --data FOLDER`.
"""

import asyncio
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ...corpus.images import prepare
from ...corpus.lists.sources import image_files
from ...corpus.records import Bag, Provenance
from ...corpus.store import Store
from ...features.encoders import Encoders
from ...mil.metrics import average_precision
from ...service.datasets.transfer import import_images
from ...service.reranker import Reranker
from ..cli.common import print_table
from ..evaluation.caltech import evaluate_caltech
from ..evaluation.labelled_lists import LabelledList, in_suites, read_lists
from ..evaluation.layout import CategoryFolders
from ..evaluation.scoring import scores_in_order

SEEDS = 20
MARKS = 5


def errors_with_marks(reranker: Reranker, store: Store, one: LabelledList) -> np.ndarray:
    """1 - AP on the unmarked images with no model, the list's model and marks; and the seconds of feedback."""
    images, relevant = [file.read_bytes() for file in one.images], np.array(one.relevant)
    scores = [scores_in_order(reranker.rerank(one.query, images))]
    asyncio.run(import_images(store, one.query, list(map(str, one.images))))
    reranker.train(one.query)
    scores.append(scores_in_order(reranker.rerank(one.query, images)))
    rows = []
    for random in map(np.random.default_rng, range(SEEDS)):
        right, wrong = (random.choice(np.flatnonzero(side), MARKS, replace=False) for side in (relevant, ~relevant))
        start = time.perf_counter()
        reranker.feedback(one.query, [images[row] for row in right], [images[row] for row in wrong])
        seconds = time.perf_counter() - start
        after = scores_in_order(reranker.rerank(one.query, images))
        store.models.rollback(one.query)
        unmarked = ~np.isin(np.arange(len(images)), [*right, *wrong])
        rows.append([*(1 - average_precision(relevant[unmarked], s[unmarked]) for s in (*scores, after)), seconds])
    store.delete(one.query)
    return np.mean(rows, axis=0)


def errors_with_junk(reranker: Reranker, store: Store, data: Path, crawls: Sequence[Path]) -> list[float]:
    """The mean equal error rate without and with three more bags, each of one junk image."""
    keywords = ["car=car-rear" if crawl.name == "car" else crawl.name for crawl in crawls]
    junk = iter(np.random.default_rng(0).permutation(np.array(image_files(data / "objects"), object)))

    def mean_error() -> float:
        for crawl in crawls:
            reranker.train(crawl.name)
        return evaluate_caltech(reranker, CategoryFolders(data / "caltech7", None), keywords)[0].mean_eer

    for crawl in crawls:
        asyncio.run(import_images(store, crawl.name, [str(crawl)]))
    clean = mean_error()
    for crawl in crawls:
        for page in range(3):
            image = prepare(next(junk).read_bytes(), Provenance())
            store.add_images(crawl.name, [image])
            store.add_bag(crawl.name, Bag("junk", "", "", (image.record.id,), page))
    errors = [clean, mean_error()]
    for crawl in crawls:
        store.delete(crawl.name)
    return errors


def main(data: Annotated[Path, typer.Option(help="The evaluation data.")]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = Store.open(folder)
        reranker = Reranker(store, Encoders())
        real = in_suites(read_lists(data / "lists.json"), ["real"])
        errors = {one.query: errors_with_marks(reranker, store, one) for one in real}
        errors["Mean"] = np.mean(list(errors.values()), axis=0)
        rows = [(name, *(f"{value:.3f}" for value in row)) for name, row in errors.items()]
        print_table(("List", "No model", "Trained on it", "With marks", "Seconds"), rows, "1 - AP on the unmarked")
        sets = {
            "real": [data / "crawls/real" / name for name in ("airplane", "car", "leopard", "motorbike")],
            "simulated": sorted((data / "crawls/simulated").iterdir()),
        }
        rows = [(name, *(f"{e:.2%}" for e in errors_with_junk(reranker, store, data, sets[name]))) for name in sets]
        print_table(("Crawls", "As they are", "With three junk bags"), rows, "Mean equal error rate")


if __name__ == "__main__":
    typer.run(main)
