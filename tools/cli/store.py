"""Commands that look into the store and look after it."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...errors import BagrankError
from .common import JsonOption, StoreOption, open_store, print_json, stderr, stdout, store_path

if TYPE_CHECKING:
    from ...corpus.records import Version
    from ...corpus.store import Store

app = typer.Typer()

SHOWN_PROBLEMS = 20


@app.command("list")
def list_categories(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the categories, with their counts and models."""
    opened = open_store(store)
    models = {model.name: model.version for model in opened.models.all_current()}
    rows = [
        {"keyword": one.keyword, "images": one.images, "bags": one.bags, "negative": one.negative}
        | {"model": models.get(one.keyword)}
        for one in opened.categories()
    ]
    if as_json:
        print_json(rows)
    elif rows:
        status = [
            f"version {row['model']}" if row["model"] else "negatives" if row["negative"] else "-" for row in rows
        ]
        cells = [(row["images"], row["bags"], model, row["keyword"]) for row, model in zip(rows, status, strict=True)]
        _print_columns([("images", "bags", "model", "keyword"), *cells])
    else:
        stderr.print(f"The store in {opened.path} is empty. `bagrank search`, `crawl` and `import` fill it.")


@app.command()
def show(keyword: str, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show a category's sense, translations, bags and model."""
    opened = open_store(store)
    category, model = opened.category(keyword), opened.models.current(keyword)
    bags = [
        {"engine": bag.engine, "language": bag.language, "term": bag.term, "page": bag.page, "images": len(bag.ids)}
        for bag in opened.bags(keyword)
    ]
    if as_json:
        about = {"negative": category.negative, "sense": category.sense, "translations": category.translations}
        described = model and {**model.summary, "version": model.version, "created": _date(model)}
        print_json({"keyword": category.keyword, "images": category.images, "bags": bags, "model": described} | about)
        return
    role = "negatives" if category.negative else "images"
    stdout.print(f"{category.keyword}: {category.images} {role} in {len(bags)} bag{'s' * (len(bags) != 1)}")
    if sense := category.sense:
        stdout.print(f"Sense: {sense.id} {sense.label} ({sense.description})")
    if category.translations:
        stdout.print("Translations: " + ", ".join(f"{term.language}={term.text}" for term in category.translations))
    stdout.print(f"Model: version {model.version} of {_date(model)}" if model else "Model: none")
    if bags:
        columns = ("images", "engine", "language", "page", "term")
        _print_columns([columns, *([bag[column] or "-" for column in columns] for bag in bags)])


@app.command()
def delete(keyword: str, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Delete a category, its models, and the images that no other category uses."""
    freed = open_store(store).delete(keyword)
    if as_json:
        print_json({"keyword": keyword, "freed_images": freed})
    else:
        stdout.print(f"Deleted {keyword!r}, and {freed} images that no other category used.")


@app.command()
def check(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Verify every checksum, count and reference in the store."""
    from ...corpus.storage import maintenance

    report = maintenance.check(_existing(store))
    if as_json:
        print_json(report)
    if not report.ok:
        listed = "".join(f"\n  {problem}" for problem in report.problems[:SHOWN_PROBLEMS])
        raise BagrankError(
            f"The store has {len(report.problems)} problems. Restore a backup, or delete the categories that they "
            f"affect and add them again.{listed}"
        )
    if not as_json:
        stdout.print(f"The store is sound: {report.categories} categories, {report.images} images.")


@app.command()
def backup(
    dest: Annotated[Path, typer.Argument(help="A new folder. The copy is a store: open it with --store.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a compact copy of the store, also while it is in use."""
    from ...corpus.storage import maintenance

    size = maintenance.backup(_existing(store), dest)
    if as_json:
        print_json({"path": str(dest), "bytes": size})
    else:
        stdout.print(f"Copied the store to {dest} ({size / 2**20:.1f} MiB).")


def _existing(flag: Path | None) -> "Store":
    from ...corpus.store import Store

    return Store.open(store_path(flag), readonly=True)


def _date(version: "Version") -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(version.created))


def _print_columns(rows: Sequence[Sequence[object]]) -> None:
    """Plain columns, the last one free text. A Rich table of a thousand rows takes longer than the command's start."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = ("  ".join(f"{cell!s:<{width}}" for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows)
    sys.stdout.write("\n".join(lines) + "\n")
