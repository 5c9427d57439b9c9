"""What `exclude`, `like` and `diverse` are worth: `python -m bagrank.tools.bench.options --data FOLDER`."""

import io
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, product
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageOps

from ...corpus.lists.sources import image_files
from ...features.decode import decode
from ...features.encoders import Encoders
from ...mil.metrics import average_precision
from ...service.records import CUT
from ...service.reranker import Reranker
from ..cli.common import print_table
from ..evaluation.labelled_lists import LabelledList, in_suites, read_lists
from ..evaluation.scoring import scores_in_order

PAGE = 20
VARIED = 5
KINDS = {
    "animal": ("dolphin", "crab", "emu", "gerenuk"),
    "vehicle": ("ferry", "helicopter"),
    "boat": ("ferry",),
    "weapon": ("revolver", "cannon"),
    "plant": ("bonsai", "sunflower"),
}
"""Broad words, and the classes of `objects/` that they cover."""
LOOK_ALIKES = (("leopard", "crawls/real/leopard", "tiger"), ("motorbike", "crawls/real/motorbike", "bicycle"))
"""A word, its photos, and a like thing that they do not show."""
UNRELATED = ("chair", "cup", "wrench", "umbrella", "pizza", "saxophone", "pagoda")


def exclusions(reranker: Reranker, data: Path) -> None:
    def files(classes: Sequence[str], count: int) -> list[Path]:
        return [file for name in classes for file in image_files(data / "objects" / name)[:count]]

    rows = []
    for word, kinds in KINDS.items():
        images = [*files(kinds, 30 // len(kinds)), *files(UNRELATED, 10)]
        classes = np.array([image.parent.name for image in images])
        accepted = scores_in_order(reranker.rerank(word, images)) >= CUT
        rows.append((word, f"{accepted[np.isin(classes, kinds)].mean():.2f}", "", ""))
        for kind in kinds if len(kinds) > 1 else ():
            wanted = np.isin(classes, kinds) & (classes != kind)
            scores = scores_in_order(reranker.rerank(word, images, exclude=[kind]))
            in_words = scores_in_order(reranker.rerank(f"{word}, but no {kind}", images))
            precisions = (f"{average_precision(wanted, one):.3f}" for one in (scores, in_words))
            rows.append((f"{word} --not {kind}", f"{(scores[wanted] >= CUT).mean():.2f}", *precisions))
    for word, kind, look_alike in LOOK_ALIKES:
        images = [*image_files(data / kind)[:30], *files(UNRELATED, 5)]
        scores = scores_in_order(reranker.rerank(word, images, exclude=[look_alike]))
        rows.append((f"{word} --not {look_alike}", f"{(scores[:30] >= CUT).mean():.2f}", "", ""))
    print_table(("Request", "Wanted images accepted", "AP", 'AP of "but no"'), rows, "Broad words and exclusions")


def examples(reranker: Reranker, lists: Sequence[LabelledList]) -> None:
    """The last relevant image is the example for the rest."""
    precisions = defaultdict[str, list[list[float]]](list)
    for one in lists:
        rest = np.arange(len(one.images)) != np.flatnonzero(one.relevant)[-1]
        images, example = list(compress(one.images, rest)), list(compress(one.images, ~rest))
        requests = ((one.query, ()), ("", example), (one.query, example))
        rankings = (reranker.rerank(words, images, like=like) for words, like in requests)
        relevant = np.array(one.relevant)[rest]
        precisions[one.suite].append([average_precision(relevant, scores_in_order(ranking)) for ranking in rankings])
    rows = [(suite, *(f"{mean:.3f}" for mean in np.mean(values, axis=0))) for suite, values in precisions.items()]
    print_table(("AP", "Words", "One example", "Both"), rows, "Examples")


def diversity(reranker: Reranker, lists: Sequence[LabelledList]) -> None:
    """Each list gains a crop and a mirror image of its five best photos."""
    outcomes = defaultdict[tuple[str, bool], list[tuple[int, float]]](list)
    for one, diverse in product(lists, (False, True)):
        best = [result.index for result in reranker.rerank(one.query, one.images).results[:VARIED]]
        variants = [variant for row in best for variant in _variants(one.images[row])]
        originals = np.array([*range(len(one.images)), *np.repeat(best, 2)])
        results = reranker.rerank(one.query, [*one.images, *variants], diverse=diverse).results
        page = originals[[result.index for result in results[:PAGE]]]
        outcomes[one.suite, diverse].append((PAGE - len(set(page)), np.array(one.relevant)[page].mean()))
    rows = [(*key, *(f"{mean:.2f}" for mean in np.mean(values, axis=0))) for key, values in outcomes.items()]
    print_table(("Suite", "Diverse", "Repeats", "Precision"), rows, f"The first {PAGE} results")


def _variants(file: Path) -> list[bytes]:
    photo = decode(file.read_bytes())
    cropped = photo.crop((photo.width // 5, photo.height // 10, photo.width, photo.height * 9 // 10))
    return [_jpeg(cropped), _jpeg(ImageOps.mirror(photo))]


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def main(data: Annotated[Path, typer.Option(help="The evaluation data.")]) -> None:
    reranker, pages = Reranker(None, Encoders()), read_lists(data / "pages.json")
    exclusions(reranker, data)
    examples(reranker, in_suites(pages, ["web", "shop", "scene", "variety"]))
    diversity(reranker, in_suites(pages, ["web"]))


if __name__ == "__main__":
    typer.run(main)
