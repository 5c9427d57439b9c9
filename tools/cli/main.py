"""The `bagrank` command."""

import gc
import importlib
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...errors import BagrankError
from .common import DeviceOption, StoreOption, stderr

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for name in ("demo", "crawl", "rank", "models", "serve", "datasets", "export", "store", "evaluate_lists", "detector"):
    app.add_typer(importlib.import_module(f".{name}", __package__).app)


@app.callback()
def configure(
    store: StoreOption = None,
    device: DeviceOption = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file of settings.")] = None,
) -> None:
    """Put the right images of a web search first, with no labels."""
    for variable, path in (("BAGRANK_STORE", store), ("BAGRANK_CONFIG", config)):
        if path:
            os.environ[variable] = str(path)


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # keywords come in any script, terminals do not
    try:
        app()
    except (BagrankError, OSError) as error:
        stderr.print(f"Error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()  # spares the exit a tenth of a second of collecting
