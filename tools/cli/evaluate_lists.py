"""The command that measures the ranking of labelled lists."""

from pathlib import Path
from typing import Annotated

import typer

from .common import HtmlOption, JsonOption, StoreOption, existing_store, progress_bars
from .evaluate import EffortOption, app, check_page, evaluate, new_reranker, show

__all__ = ["app"]  # that of `evaluate`, with this command added


@evaluate.command()
def lists(
    file: Annotated[Path, typer.Argument(help="JSON lists of query, images, relevant and suite, or a CSV file.")],
    suite: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only the lists of this suite.")] = None,
    trained: Annotated[bool, typer.Option("--trained", help="Only the lists whose query has a model.")] = False,
    zero_shot: Annotated[bool, typer.Option(help="Also score every image with SigLIP 2, which is slow.")] = True,
    effort: EffortOption = "balanced",
    html: HtmlOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rerank labelled lists, beside the order as returned and zero-shot SigLIP 2."""
    from ..evaluation.labelled_lists import in_suites, read_lists, with_models
    from ..evaluation.lists import evaluate_lists

    check_page(html)
    chosen, opened = in_suites(read_lists(file), suite or ()), existing_store(store)
    chosen = with_models(chosen, opened) if trained else chosen
    with progress_bars() as progress:
        result, report = evaluate_lists(new_reranker(opened), chosen, effort, zero_shot, progress)
    show(result, report, as_json, html)
