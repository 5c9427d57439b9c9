"""The peer: stock SigLIP 2 through transformers and PyTorch, in a process of its own, with all cores.

It answers each line of `{"query", "files"}` on stdin with a line that holds the seconds from bytes to scores.
"""

import io
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

NAME = "google/siglip2-base-patch16-224"
BATCH = 16


def main(dtype: torch.dtype) -> None:
    model: Any = AutoModel.from_pretrained(NAME, dtype=dtype).eval()
    processor: Any = AutoProcessor.from_pretrained(NAME)

    def prepare(data: bytes) -> torch.Tensor:
        return processor(images=Image.open(io.BytesIO(data)).convert("RGB"), return_tensors="pt").pixel_values

    @torch.inference_mode()
    def score(query: str, images: list[bytes]) -> torch.Tensor:
        sentence = f"this is a photo of a {query.lower()}."
        ids = processor(text=[sentence], padding="max_length", max_length=64, return_tensors="pt").input_ids
        text = model.text_model(input_ids=ids).pooler_output
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            pixels = torch.cat(list(threads.map(prepare, images))).to(dtype)
        vectors = torch.cat([model.vision_model(batch).pooler_output for batch in pixels.split(BATCH)])
        return torch.nn.functional.cosine_similarity(vectors, text)

    for line in sys.stdin:
        request = json.loads(line)
        images = [Path(file).read_bytes() for file in request["files"]]
        start = time.perf_counter()
        score(request["query"], images)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main(getattr(torch, sys.argv[1]))
