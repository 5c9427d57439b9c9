"""Make the background from general pictures: `python -m bagrank.tools.shipped.background FOLDER`.

No picture can be recovered from them. New ranges change the encoders' fingerprints, so stored models are rebuilt.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import safetensors.numpy
import typer
from scipy.special import logsumexp
from sklearn.cluster import KMeans

from ...corpus.lists.sources import image_files
from ...features.decode import decode
from ...features.encoders import Encoders
from ...features.quantisation import measure_ranges
from ...features.recipes import GLANCE, SMALL
from ...mil.calibration import ridge
from ...service.scoring import background
from ...service.scoring.meaning import LOGIT_SCALE
from ...service.vectors.pictures import Pictures

CENTRES = 320
RANGE_PICTURES = 150
PHOTOS = (
    "a photograph",
    "a close-up photo",
    "a professional photo with a clear subject",
    "a wildlife photo",
    "a sharp photo of one object",
)
OTHER_KINDS = (
    "a drawing",
    "clip art",
    "a cartoon",
    "an icon",
    "a logo",
    "a diagram",
    "a poster with text",
    "a painting",
    "a toy",
    "a 3d render",
    "a collage",
    "a screenshot",
)


def make(
    folder: Path, ranges: Annotated[bool, typer.Option(help="Also measure the encoders' 8-bit ranges anew.")] = False
) -> None:
    files, encoders = image_files(folder), Encoders()
    for recipe in (SMALL, GLANCE) if ranges else ():
        sample = (decode(file.read_bytes(), recipe.min_side) for file in files[:: max(1, len(files) // RANGE_PICTURES)])
        _save(measure_ranges(recipe, sample, encoders.settings.model_dir), recipe.ranges_file)
    pictures = Pictures(None, encoders.settings)
    vectors, glances = (pictures.matrix(encoder, files) for encoder in (encoders.small, encoders.glance))
    _save(learn_background(vectors, glances, encoders), background.FILE)


def learn_background(vectors: np.ndarray, glances: np.ndarray, encoders: Encoders) -> dict[str, np.ndarray]:
    def log_odds(phrases: tuple[str, ...]) -> np.ndarray:
        sentences = np.array([encoders.text(f"this is {phrase}.") for phrase in phrases])
        return np.asarray(logsumexp(LOGIT_SCALE * glances @ sentences.T, axis=1))

    clusters = KMeans(CENTRES, random_state=0).fit_predict(vectors)
    centres = np.array([vectors[clusters == cluster].mean(axis=0) for cluster in range(CENTRES)])
    return {
        "centres": centres / np.linalg.norm(centres, axis=1, keepdims=True),
        "glances": np.array([glances[clusters == cluster].mean(axis=0) for cluster in range(CENTRES)]),
        "photo_weights": ridge(vectors, log_odds(PHOTOS) - log_odds(OTHER_KINDS), penalty=1.0)[0],
        "photo_texts": np.array([encoders.text(phrase) for phrase in PHOTOS]),
        "other_texts": np.array([encoders.text(phrase) for phrase in OTHER_KINDS]),
    }


def _save(arrays: dict[str, np.ndarray], file: Path) -> None:
    file.write_bytes(safetensors.numpy.save({name: array.astype(np.float16) for name, array in arrays.items()}))


if __name__ == "__main__":
    typer.run(make)
