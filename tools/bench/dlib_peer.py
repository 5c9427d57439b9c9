"""The peer of the detector benchmark: dlib's HOG trainer. It runs as a script, in an environment with `dlib-bin`.

Reads {"train": [{"path", "boxes"}], "test": [path]} on stdin, and prints the detections and the times.
"""

import importlib
import json
import sys
import time

import numpy as np
from PIL import Image

ZOOM = 2
SQUARE = 4 / 3  # an eye's box is 1.5 corner distances wide, and dlib does best with squares of 2


def enlarged(path: str) -> np.ndarray:
    image = Image.open(path).convert("L")
    return np.array(image.resize((image.width * ZOOM, image.height * ZOOM), Image.Resampling.BILINEAR))


def main() -> None:
    dlib = importlib.import_module("dlib")
    job = json.load(sys.stdin)
    aspect = float(np.median([box[2] / box[3] for image in job["train"] for box in image["boxes"]]))

    def square(x: float, y: float, width: float, height: float) -> object:
        centre, half = np.array([x + width / 2, y + height / 2]), width * SQUARE / 2
        return dlib.rectangle(*(round(ZOOM * value) for value in (*(centre - half), *(centre + half))))

    options = dlib.simple_object_detector_training_options()
    options.C, options.detection_window_size, options.num_threads = 5, 48 * 48, 1
    options.add_left_right_image_flips = True
    images = [enlarged(image["path"]) for image in job["train"]]
    squares = [[square(*box) for box in image["boxes"]] for image in job["train"]]
    start = time.process_time()
    detector = dlib.train_simple_object_detector(images, squares, options)
    train_seconds, scan_seconds, found = time.process_time() - start, 0.0, []
    for path in job["test"]:
        pixels = enlarged(path)
        start = time.process_time()
        rectangles, scores, _ = dlib.simple_object_detector.run_multiple([detector], pixels, 0, -1.0)
        scan_seconds += time.process_time() - start
        found.append([])
        for rectangle, score in zip(rectangles, scores, strict=True):
            centre, width = rectangle.dcenter(), rectangle.width() / ZOOM / SQUARE
            height = width / aspect
            found[-1].append([centre.x / ZOOM - width / 2, centre.y / ZOOM - height / 2, width, height, score])
    json.dump({"detections": found, "train_seconds": train_seconds, "scan_seconds": scan_seconds}, sys.stdout)


if __name__ == "__main__":
    main()
