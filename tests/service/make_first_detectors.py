"""Writes first_detectors.mdb.xz. Run it with commit 4065a0e's package, and this repository's `tests`, on the path."""

import lzma
import sys
import tempfile
from pathlib import Path

import numpy as np

from bagrank.corpus.images import prepare
from bagrank.corpus.records import Bag, Provenance
from bagrank.corpus.store import Store
from bagrank.detector.settings import TrainingOptions
from bagrank.features.encoders import Encoders
from bagrank.service.detectors import Detectors, Job
from tests.detector.scenes import png, scene, scenes, write_coco

with tempfile.TemporaryDirectory() as scratch:
    store = Store.open(Path(scratch) / "store")
    image = prepare(png(scene(50)), Provenance())
    store.add_images("face", [image])
    store.add_bag("face", Bag("folder", "en", "face", (image.record.id,)))
    detectors, labels = Detectors(store, Encoders()), write_coco(Path(scratch) / "set", scenes(0, 4))
    detectors.train_from_file(Job("eye", TrainingOptions(rounds=0)), labels, keyword="Face")
    for fast in (False, True):
        print(
            [np.round([*one.bbox, one.score], 2).tolist() for one in detectors.detect("eye", png(scene(99)), fast=fast)]
        )
    store.close()
    Path(sys.argv[1]).write_bytes(lzma.compress((Path(scratch) / "store" / "data.mdb").read_bytes()))
