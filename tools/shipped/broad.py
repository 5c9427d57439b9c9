"""Lists for broad words and for neighbouring kinds, made of the object classes. Only the cut is fitted on them.

The pages have neither: a broad word's logits are low on right images, and a neighbour's high on wrong ones.
"animal" and "boat" are left out, so that they can check the result.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...corpus.lists.sources import image_files
from ..evaluation.labelled_lists import LabelledList

KINDS = {
    "aircraft": "helicopter",
    "building": "pagoda",
    "creature": "dolphin emu gerenuk scorpion",
    "food": "pizza",
    "furniture": "chair",
    "mammal": "dolphin gerenuk",
    "musical instrument": "saxophone",
    "plant": "bonsai joshua-tree sunflower",
    "reptile": "hawksbill",
    "tool": "wrench",
    "vehicle": "ferry helicopter",
    "weapon": "cannon revolver",
    "wildlife": "dolphin emu gerenuk hawksbill",
}
NEIGHBOURS = {
    "bird": "gerenuk",
    "airplane": "helicopter",
    "trumpet": "saxophone",
    "spider": "scorpion",
    "sofa": "chair",
    "hammer": "wrench",
    "basketball": "soccer-ball",
    "cake": "pizza",
}
UNRELATED = "anchor buddha cup lamp menorah soccer-ball umbrella"
SIZES = ((30, 70), (30, 20))


def broad_lists(objects: Path) -> Iterator[LabelledList]:
    random = np.random.default_rng(0)

    def drawn(classes: str, count: int) -> list[Path]:
        files = [file for name in classes.split() for file in image_files(objects / name)]
        return [files[row] for row in random.permutation(len(files))[:count]]

    for word, classes in KINDS.items():
        for right, wrong in SIZES:
            images = [*drawn(classes, right), *drawn(UNRELATED, wrong)]
            yield LabelledList("broad", word, None, images, [row < right for row in range(len(images))])
    for word, kind in NEIGHBOURS.items():
        yield LabelledList("neighbour", word, None, drawn(kind, 30), [False] * 30)
