"""The `bagrank` command."""

import errno
import gc
import importlib
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...corpus.redaction import shown_text
from ...errors import BagrankError
from .common import DeviceOption, StoreOption, named_stores, stderr

_FOLDERS = "BAGRANK_STORE, BAGRANK_CACHE_DIR and HF_HOME move the folders that bagrank keeps in your home."

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for name in (
    "demo",
    "crawl",
    "rank",
    "models",
    "serve",
    "datasets",
    "export",
    "clean",
    "embed",
    "store",
    "evaluate_lists",
    "detector",
):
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
    named_stores[:] = [store] if store else []


def explained(error: Exception) -> str:
    """An error of the operating system gets a remedy, as ours have."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return f"{cause} Change its permissions, or name another path. {_FOLDERS}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{cause} Free some space, or use another disk. {_FOLDERS}"
    return cause


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # keywords come in any script, terminals do not
    try:
        app()
    except (BagrankError, OSError) as error:
        stderr.print(f"Error: {shown_text(explained(error))}")
        sys.exit(1)
    finally:
        gc.freeze()  # spares the exit a tenth of a second of collecting
