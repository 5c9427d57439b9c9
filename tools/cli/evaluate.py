"""Commands that measure rankings and models on labelled data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ...errors import InvalidInputError, NotFoundError
from .common import HtmlOption, JsonOption, StoreOption, open_store, print_json, print_table, progress_bars, stderr

if TYPE_CHECKING:
    from ...corpus.store import Store
    from ...service.reranker import Reranker
    from ..evaluation.report import Report

app = typer.Typer()
evaluate = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(evaluate, name="evaluate", help="Measure rankings and models on labelled data.")

TestSetArgument = Annotated[Path, typer.Argument(help="A folder for each category, and one of background.")]
KeywordsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[KEYWORD[=SUBFOLDER]]...", help="Default: each one that has a folder.")
]
BackgroundOption = Annotated[
    str | None,
    typer.Option(metavar="SUBFOLDER", help="The negatives. Default: BACKGROUND_Google, background or clutter."),
]
EffortOption = Annotated[
    Literal["fast", "balanced", "thorough"], typer.Option(case_sensitive=False, help="As for `bagrank rerank`.")
]


@evaluate.command()
def caltech(
    folder: TestSetArgument,
    keywords: KeywordsArgument = None,
    background: BackgroundOption = None,
    effort: EffortOption = "balanced",
    html: HtmlOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test trained models: each category against the background."""
    from ..evaluation.caltech import evaluate_caltech
    from ..evaluation.layout import CategoryFolders

    check_page(html)
    folders = CategoryFolders(folder, background)
    with progress_bars() as progress:
        result, report = evaluate_caltech(new_reranker(open_store(store)), folders, keywords or (), effort, progress)
    show(result, report, as_json, html)


@evaluate.command()
def poster(
    crawls: Annotated[Path, typer.Argument(help="A folder for each keyword, with a folder for each bag.")],
    folder: TestSetArgument,
    keywords: KeywordsArgument = None,
    relevant: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON array of the crawls' true positives.")
    ] = None,
    junk: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Unrelated images, to make bags with fewer true positives.")
    ] = None,
    features: Annotated[Literal["sift", "dinov2"] | None, typer.Option(help="Only these. Default: both.")] = None,
    background: BackgroundOption = None,
    html: HtmlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Repeat the poster's experiments: sMIL against its baselines."""
    from ..evaluation.layout import CategoryFolders
    from ..evaluation.poster import gather, run_poster

    check_page(html)
    data = gather(crawls, CategoryFolders(folder, background), keywords or (), relevant, junk)
    with progress_bars() as progress:
        result, report = run_poster(new_reranker(None), data, (features,) if features else ("sift", "dinov2"), progress)
    show(result, report, as_json, html)


def new_reranker(store: "Store | None") -> "Reranker":
    from ...features.encoders import Encoders
    from ...service.reranker import Reranker

    return Reranker(store, Encoders())


def check_page(html: Path | None) -> None:
    """Before the minutes of work, not after them."""
    if html and html.is_dir():
        raise InvalidInputError(f"{html} is a folder. Give --html the name of a file.")
    if html and not html.parent.is_dir():
        raise NotFoundError(f"The folder {html.parent} does not exist. Make it, or give --html another place.")


def show(result: object, report: "Report", as_json: bool, html: Path | None) -> None:
    from ..evaluation.report import render

    if as_json:
        print_json(result)
    else:
        for table in report.tables:
            print_table(table.columns, table.rows, table.title)
    for note in report.notes:
        stderr.print(note)
    if html:
        html.write_text(render(report), encoding="utf-8", errors="replace")
        stderr.print(f"Wrote {html}")
