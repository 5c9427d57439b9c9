"""Options and output that all commands share.

`bagrank --help` imports every command module, so those import anything heavy inside their functions.
"""

import gc
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer
from rich.console import Console

from ...progress import Progress, displays
from ...settings import StoreSettings, load

if TYPE_CHECKING:
    from ...corpus.store import Store


def _use_device(device: str | None) -> str | None:
    if device:
        os.environ["BAGRANK_DEVICE"] = device  # for every encoder of this process and its workers
    return device


StoreOption = Annotated[
    Path | None,
    typer.Option("--store", metavar="DIR", help="The store's folder. Default: BAGRANK_STORE, or your data folder."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout and nothing else.")]
AllowHostOption = Annotated[
    list[str] | None,
    typer.Option("--allow-host", metavar="HOST", help="Also download from this host although its address is private."),
]
DeviceOption = Annotated[
    Literal["cpu", "cuda"] | None,
    typer.Option(callback=_use_device, help="Where the encoders run. `cuda` needs the extra `torch`."),
]
RayOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on the Ray cluster at HOST:PORT, or on a `local` one.")
]
HtmlOption = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write a self-contained page.")]

# No markup: keywords, titles and paths are shown as they are.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def store_path(flag: Path | None) -> Path:
    return Path(load(StoreSettings, store=flag and str(flag)).store).expanduser()


def open_store(flag: Path | None) -> "Store":
    from ...corpus.store import Store

    return Store.open(store_path(flag))


def print_json(value: object) -> None:
    """Print plain data, dataclasses or msgspec structs."""
    sys.stdout.write(json.dumps(msgspec.to_builtins(value)) + "\n")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), title=title, box=SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(str(cell) for cell in row))
    stdout.print(table, soft_wrap=False)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A progress callback that draws one bar a stage on stderr."""
    from rich import progress

    label = progress.TextColumn("{task.description}", markup=False)
    columns = (label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done, total=total)

        displays.append(report)
        try:
            yield report
        finally:
            displays.remove(report)


def tune_for_downloads() -> None:
    """Call before NumPy is imported. Downloads make many short-lived objects, and idle BLAS threads spin on a core."""
    gc.set_threshold(20_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
