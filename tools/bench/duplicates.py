"""Both errors of finding copies: different pictures taken for one, and copies missed.

Run as `python -m bagrank.tools.bench.duplicates --data FOLDER`. Files are shrunk and compared as `import` does it.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Annotated

import typer

from ...corpus.images import prepare
from ...corpus.records import Provenance
from ...features.copies import find_copies
from ...features.decode import decode
from ...features.signature import duplicate_of
from ..cli.common import print_table, stdout
from ..evaluation.labelled_lists import in_suites, read_lists
from .lookalikes import COPIES, Twins, charts, icons, labelled, resized, saved, text_pages


def firsts(files: Sequence[bytes]) -> tuple[list[int | None], list[int | None]]:
    """For each file, the earlier one that it repeats: by signature alone, and confirmed."""
    images = [prepare(data, Provenance()) for data in files]
    signatures = [image.record.signature for image in images]
    return duplicate_of(signatures), find_copies(signatures, lambda position: images[position].data)


def pairs(twins: Twins, kind: str, random: Random) -> Iterator[tuple[str, bytes, bytes]]:
    first, second = twins
    original = saved(first, kind, 92)
    for copy in COPIES.values():
        yield "copy", original, copy(first, random)
    yield "twin", original, saved(second, kind, 92)
    yield "twin", original, saved(second, "JPEG", random.randint(60, 90))
    yield "twin", original, saved(resized(second, random.uniform(0.5, 0.9), random), "JPEG", random.randint(60, 90))


def measure(name: str, family: Iterator[Twins], kind: str, random: Random) -> list[object]:
    tried, alike, same = Counter[str](), Counter[str](), Counter[str]()
    for twins in family:
        for relation, *files in pairs(twins, kind, random):
            by_signature, by_pixels = firsts(files)
            tried[relation] += 1
            alike[relation] += by_signature[1] is not None
            same[relation] += by_pixels[1] is not None
    return [name, *(counts[relation] for relation in ("twin", "copy") for counts in (tried, alike, same))]


def main(
    data: Annotated[Path, typer.Option(help="The evaluation data.")],
    count: Annotated[int, typer.Option(min=1, help="Pictures of each kind.")] = 100,
    seed: int = 10,
) -> None:
    random, lists = Random(seed), read_lists(data / "pages.json")
    suites = {"Products": ["shop", "variety"], "Other photos": ["scene"]}
    photos = {
        name: sorted({file for one in in_suites(lists, chosen) for file in one.images})
        for name, chosen in suites.items()
    }
    drawn = {"Text pages": text_pages, "Charts": charts, "Icons": icons}
    rows = [measure(name, (draw(random) for _ in range(count)), "PNG", random) for name, draw in drawn.items()]
    for name, files in photos.items():
        sample = (decode(file.read_bytes()) for file in random.sample(files, min(count, len(files))))
        rows.append(measure(name, (labelled(photo, random) for photo in sample), "JPEG", random))
    columns = ("Pictures", "Different pairs", "Joined by signature", "Joined", "Copies", "Found by signature", "Found")
    print_table(columns, rows)
    for name, files in photos.items():
        start = time.process_time()
        by_signature, by_pixels = firsts([file.read_bytes() for file in files])
        joined = [(file.name, files[at].name) for file, at in zip(files, by_pixels, strict=True) if at is not None]
        stdout.print(
            f"{name}, all {len(files)} as they are, in {time.process_time() - start:.1f} CPU seconds: "
            f"{sum(at is not None for at in by_signature)} joined by signature, {len(joined)} confirmed {joined}"
        )


if __name__ == "__main__":
    typer.run(main)
