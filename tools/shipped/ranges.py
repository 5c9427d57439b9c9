"""Measure an encoder's 8-bit ranges on general pictures: `python -m bagrank.tools.shipped.ranges FOLDER ENCODER`.

That changes the encoder's fingerprint.
"""

from pathlib import Path
from typing import Annotated

import typer

from ...corpus.lists.sources import image_files
from ...features.decode import decode
from ...features.quantisation import measure_ranges
from ...features.recipes import BASE, COARSE, LARGE, SMALL
from ...features.settings import EncoderSettings
from ...settings import load
from .arrays import save_halves

PICTURES = {recipe.name: (recipe, count) for recipe, count in ((SMALL, 150), (COARSE, 150), (BASE, 60), (LARGE, 30))}


def measure(folder: Path, encoder: Annotated[str, typer.Argument(help=", ".join(PICTURES))]) -> None:
    files, (recipe, count) = image_files(folder), PICTURES[encoder]
    sample = (decode(file.read_bytes(), recipe.min_side) for file in files[:: max(1, len(files) // count)])
    save_halves(measure_ranges(recipe, sample, load(EncoderSettings).model_dir), recipe.ranges_file)


if __name__ == "__main__":
    typer.run(measure)
