"""Writes `first_models.tar.xz`: a store and an exported model. It only runs with the code of commit 4065a0e."""

import asyncio
import tarfile
import tempfile
from pathlib import Path

from bagrank.corpus.records import Term
from bagrank.corpus.store import Store
from bagrank.features.encoders import Encoders
from bagrank.service.datasets import import_images
from bagrank.service.model_files import export_model
from bagrank.service.reranker import Reranker
from tests.service.serving import cat, crop

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    for number, data in enumerate([*map(cat, range(6)), *(crop("coffee.png", seed) for seed in range(4))]):
        (folder / f"{number}.jpg").write_bytes(data)
    store = Store.open(folder / "store")
    asyncio.run(import_images(store, "cat", [str(file) for file in sorted(folder.glob("*.jpg"))]))
    store.put_category("cat", translations=(Term("fr", "chat"),))
    reranker = Reranker(store, Encoders())
    reranker.train("cat")
    reranker.feedback("cat", [crop("rocket.jpg", 100)], [crop("coffee.png", 0)])
    export_model(store, "cat", folder / "cat.bagrank")
    store.close()
    with tarfile.open(Path(__file__).with_name("first_models.tar.xz"), "w:xz") as archive:
        archive.add(folder / "store/data.mdb", "store/data.mdb")
        archive.add(folder / "cat.bagrank", "models/cat.bagrank")
