"""Commands that change, list and move category models."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer

from .common import AllowHostOption, JsonOption, StoreOption, existing_store, print_json, print_table, stderr
from .rank import LanguageOption, fetch, local_reranker, print_versions

app = typer.Typer()
model = typer.Typer(no_args_is_help=True, help="List, roll back, export and import a keyword's models.")
app.add_typer(model, name="model")


@app.command()
def feedback(
    keyword: str,
    right: Annotated[list[str] | None, typer.Option(metavar="IMAGE", help="It shows the keyword.")] = None,
    wrong: Annotated[list[str] | None, typer.Option(metavar="IMAGE", help="It does not.")] = None,
    others: Annotated[
        list[str] | None, typer.Option("--list", metavar="IMAGE", help="The whole list that the marks are from.")
    ] = None,
    forget: Annotated[list[str] | None, typer.Option(metavar="IMAGE", help="Take its mark back.")] = None,
    language: LanguageOption = None,
    allow_host: AllowHostOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Mark images as right or wrong, or take marks back. Each call makes a new model version."""
    from ...corpus.lists.sources import expand

    good, bad, rest, gone = (fetch(expand(images or []), allow_host) for images in (right, wrong, others, forget))
    version = local_reranker(store).feedback(keyword, good, bad, others=rest, forget=gone, language=language)
    print_versions([version], as_json)


@model.command()
def versions(keyword: str, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the versions, oldest first."""
    models = existing_store(store).models
    current = models.load(keyword)[0].version
    rows = [
        {"version": one.version, "current": one.version == current, "created": one.created, **one.summary}
        for one in models.versions(keyword)
    ]
    if as_json:
        print_json(rows)
        return
    columns = ("features", "images", "accepted", "marks")
    print_table(
        ("version", "created", *columns),
        (
            (
                f"{row['version']}{' (current)' if row['current'] else ''}",
                time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(row["created"])),
                *(row[column] for column in columns),
            )
            for row in rows
        ),
    )


@model.command()
def rollback(
    keyword: str,
    version: Annotated[int | None, typer.Argument(help="Default: the one that the current version replaced.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make an earlier version current again, with its marks."""
    from ...service import history

    print_versions([history.rollback(existing_store(store), keyword, version)], as_json)


@model.command()
def export(
    keyword: str,
    file: Annotated[str, typer.Argument(help="A file, or a folder to put it in. `serve --models` reads *.bagrank.")],
    version: Annotated[int | None, typer.Option(metavar="N", help="Default: the current one.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a model as one file."""
    from ...service.model_files import export_model

    if file.endswith(("/", os.sep)):
        Path(file).mkdir(parents=True, exist_ok=True)
    exported, written = export_model(existing_store(store), keyword, Path(file), version)
    print_versions([exported], as_json)
    stderr.print(f"Wrote {written}")


@model.command("import")
def import_(
    file: Path,
    keyword: Annotated[str | None, typer.Option(help="Default: the keyword that it was exported with.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add an exported model as a new version."""
    print_versions([local_reranker(store).import_model(file, keyword)], as_json)
