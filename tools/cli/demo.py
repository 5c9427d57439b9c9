"""`bagrank demo`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import JsonOption, print_json, progress_bars, stdout

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[Path | None, typer.Argument(help="Your own photos, a subfolder for each class.")] = None,
    keyword: Annotated[str | None, typer.Option(metavar="SUBFOLDER", help="Default: the largest class.")] = None,
    html: Annotated[Path, typer.Option(metavar="FILE", help="Where the gallery goes.")] = Path("bagrank-demo.html"),
    as_json: JsonOption = False,
) -> None:
    """Learn a category from noisy bags and rerank an unseen list over gRPC. Your store is left alone."""
    from .demonstration import run_demo

    with progress_bars() as progress:
        outcome = run_demo(folder, keyword, html, progress)
    if as_json:
        print_json(outcome)
        return
    stdout.print(
        f"Learned {outcome.keyword!r} from {outcome.bags} noisy bags ({outcome.training_images} images, no labels).\n"
        f"Reranked {outcome.list_images} unseen images over gRPC; {outcome.relevant} of them are right.\n"
        f"  as returned: precision {outcome.precision_before:4.0%}, AP {outcome.ap_before:.2f}\n"
        f"  reranked:    precision {outcome.precision_after:4.0%}, AP {outcome.ap_after:.2f}\n"
        f"Gallery: {outcome.gallery}"
    )
