"""SigLIP 2's tokenizer, without holding its 256,000 tokens in memory.

Byte-pair encoding only ever forms pieces of its input, so a tokenizer of just those pieces gives the same ids.
They are looked up in an index, which saves a second and 300 MB at each start.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from tokenizers.models import BPE

from .cache import cached_file
from .checkpoints import SIGLIP2, TOKENIZER
from .settings import EncoderSettings

LENGTH = 64
_PAD, _END = 0, 1
_LONGEST_PIECE = 32


class Tokenizer:
    def __init__(self, settings: EncoderSettings) -> None:
        file = settings.cache / f"tokens-{SIGLIP2.digests[TOKENIZER][:12]}.sqlite"
        self._index = cached_file(file, lambda path: _write(SIGLIP2.verified_path(TOKENIZER, settings.model_dir), path))

    def count(self, text: str) -> int:
        """Its tokens, up to the LENGTH - 1 that the text model reads."""
        return self(text).index(_END)

    def __call__(self, text: str) -> list[int]:
        """Exactly LENGTH ids. Names of special tokens in `text` stay text."""
        text = text.replace(" ", "▁")
        pieces = {text[start : start + size] for start in range(len(text)) for size in range(1, _LONGEST_PIECE + 1)}
        wanted = [json.dumps([*pieces, *(f"<0x{byte:02X}>" for byte in set(text.encode()))])]
        among = "WHERE piece IN (SELECT value FROM json_each(?))"
        with closing(sqlite3.connect(self._index)) as index:
            vocabulary = dict(index.execute(f"SELECT piece, id FROM tokens {among}", wanted))
            merges = index.execute(f"SELECT first, second FROM merges {among} ORDER BY rank", wanted).fetchall()
        ids = [token.id for token in BPE(vocabulary, merges, byte_fallback=True).tokenize(text)][: LENGTH - 1]
        return [*ids, _END] + [_PAD] * (LENGTH - 1 - len(ids))


def _write(source: Path, destination: Path) -> None:
    model = json.loads(source.read_bytes())["model"]
    merges = ((first + second, rank, first, second) for rank, (first, second) in enumerate(model["merges"]))
    with closing(sqlite3.connect(destination)) as index, index:
        index.execute("CREATE TABLE tokens (piece TEXT PRIMARY KEY, id) WITHOUT ROWID")
        index.execute("CREATE TABLE merges (piece TEXT, rank, first, second, PRIMARY KEY (piece, rank)) WITHOUT ROWID")
        index.executemany("INSERT INTO tokens VALUES (?, ?)", model["vocab"].items())
        index.executemany("INSERT INTO merges VALUES (?, ?, ?, ?)", merges)
