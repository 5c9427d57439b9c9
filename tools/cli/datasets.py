"""Commands that bring data sets into the store and take them out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ...corpus.settings import IngestSettings
from ...settings import load
from .common import (
    AllowHostOption,
    JsonOption,
    RayOption,
    StoreOption,
    open_store,
    print_json,
    progress_bars,
    stdout,
    tune_for_downloads,
)

if TYPE_CHECKING:
    from ...corpus.crawl.ingest import Tally

app = typer.Typer()

NegativeOption = Annotated[bool, typer.Option("--negative", help="Store the images as negatives for other keywords.")]
MaxSideOption = Annotated[
    int | None, typer.Option(metavar="PIXELS", help="Shrink images with a longer side than this. Default: 1024.")
]
EncodeOption = Annotated[bool, typer.Option("--encode", help="Encode each image as it arrives, and not in `train`.")]
KeepOption = Annotated[
    Literal["images", "vectors"] | None, typer.Option(help="With `vectors`, encode each image and drop its bytes.")
]


@app.command("import")
def import_images(
    keyword: str,
    sources: Annotated[list[str], typer.Argument(metavar="FOLDER...", help="Folders, or lists of URLs or paths.")],
    negative: NegativeOption = False,
    max_side: MaxSideOption = None,
    encode: EncodeOption = False,
    keep: KeepOption = None,
    ray: RayOption = None,
    allow_host: AllowHostOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add images to a keyword. Each subfolder is a bag; a flat folder or a list is split into pages."""
    tune_for_downloads()
    import asyncio

    from ...service.datasets import transfer as datasets

    settings = load(IngestSettings, allow_hosts=allow_host, max_side=max_side, keep=keep)
    with progress_bars() as progress:
        options = {"negative": negative, "encode": encode, "ray": ray, "progress": progress}
        report = asyncio.run(datasets.import_images(open_store(store), keyword, sources, settings, **options))
    if as_json:
        print_json(report)
    else:
        stdout.print(summary(report.keyword, report.tally, report.images, report.bags))


@app.command()
def export(
    keyword: str,
    dest: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="The lowest score to take. Default: 0.5, or 0 with --top.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="Take only the best N.")] = None,
    licence: Annotated[
        list[str] | None,
        typer.Option("--licence", "--license", metavar="CODE", help="Take only these: by, by-sa, by-nc, cc0, pd, ..."),
    ] = None,
    layout: Annotated[Literal["imagefolder", "webdataset"], typer.Option("--format")] = "imagefolder",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a keyword's best images, with their scores, sources, authors and licences."""
    from ...service.datasets import transfer as datasets
    from .rank import local_reranker

    options = {"min_score": min_score, "top": top, "licences": licence or (), "layout": layout}
    report = datasets.export(open_store(store), local_reranker(store), keyword, dest, **options)
    if as_json:
        print_json(report)
    else:
        left_out = ", ".join(f"{count} {reason}" for reason, count in report.left_out.items()) or "none"
        stdout.print(f"Wrote {report.images} images to {dest}. Left out: {left_out}.")


def summary(keyword: str, tally: "Tally", images: int, bags: int) -> str:
    counts = (
        f"{tally.stored} stored, {tally.duplicates} duplicate or stored before, {sum(tally.failed.values())} failed"
    )
    return f"{keyword}: {counts}. It has {images} images in {bags} bag{'s' * (bags != 1)}.{tally.reasons()}"
