"""The command that writes images' vectors to a file."""

from pathlib import Path
from typing import Annotated

import typer

from ...errors import InvalidInputError
from ...service.records import Failed, Features
from .common import AllowHostOption, DeviceOption, JsonOption, print_json, progress_bars, stderr, stdout
from .evaluate import check_output, new_reranker
from .rank import fetch

app = typer.Typer()

_CHUNK = 128


@app.command()
def embed(
    images: Annotated[list[str], typer.Argument(metavar="IMAGE...", help="Files, folders, URLs or lists of them.")],
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="Gets the arrays `files` and `vectors`.")],
    features: Annotated[Features, typer.Option(help="`sift` is the paper's, and needs no download.")] = "dinov2",
    allow_host: AllowHostOption = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write each image's vector to a NumPy file."""
    import numpy as np

    from ...corpus.lists.sources import expand
    from ...service.feature_sets import feature_set
    from ..evaluation.vector_file import write_vectors

    if out.suffix.lower() != ".npz":  # `--out *.jpg` would overwrite a photo
        raise InvalidInputError(f"--out is {out}. Give a name that ends in .npz.")
    check_output(out, "--out")
    sources, reranker = expand(images), new_reranker(None)
    encoder = feature_set(features, reranker.encoders).encoder
    vectors, failed = {}, {}
    with progress_bars() as progress:
        for start in range(0, len(sources), _CHUNK):
            progress("Encoding", start, len(sources))
            part = sources[start : start + _CHUNK]
            for source, item in zip(part, reranker.pictures.encode(encoder, fetch(part, allow_host)), strict=True):
                if isinstance(item, Failed):
                    failed[source.source] = item.reason
                else:  # a list's entries are relative to the list, so they are written in full
                    as_given = str(Path(source.source).absolute()) == source.location
                    vectors[source.source if as_given else source.location] = item.vector
    for name, reason in failed.items():
        stderr.print(f"Left out {name!r}: {reason}")
    if not vectors:
        raise InvalidInputError("No image could be read, so nothing was written. Check the paths.")
    write_vectors(out, list(vectors), np.stack(list(vectors.values())), encoder.fingerprint)
    if as_json:
        print_json({"out": str(out), "images": len(vectors), "dimensions": encoder.dimensions, "failed": failed})
    else:
        stdout.print(f"Wrote {len(vectors)} vectors of {encoder.dimensions} numbers to {out}")
