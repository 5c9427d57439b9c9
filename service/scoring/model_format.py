"""A model's file format: one safetensors file with a JSON header.

A version that only changes marks is an amendment, which names the version before it. Exported files are always whole.
"""

import msgspec
import numpy as np
import safetensors.numpy

from ...errors import InvalidInputError
from ...mil.kernels import KernelFunction
from . import first_format
from .category import CategoryModel
from .marks import Mark
from .model import Amendment, Label, Model

FORMAT = 2

Arrays = dict[str, np.ndarray]


class _MarkEntry(msgspec.Struct, array_like=True):
    image: str
    is_right: bool
    text: float | None
    has_whole: bool


class _Header(msgspec.Struct, omit_defaults=True):
    format: int
    marks: list[_MarkEntry]
    label: Label | None = None
    bias: float = 0.0
    gamma: float = 0.0
    is_guided: bool = False
    base: int = 0
    forgotten: list[str] = []


class _Stamp(msgspec.Struct):
    format: int


def dump(model: Model | Amendment) -> bytes:
    marks = model.marks if isinstance(model, Model) else model.added
    header = _Header(FORMAT, [_entry(image, mark) for image, mark in marks.items()])
    arrays: Arrays = {
        "marks.vectors": np.array([mark.vector for mark in marks.values()], np.float16),
        "marks.wholes": np.array([mark.whole for mark in marks.values() if mark.whole is not None], np.float16),
    }
    if isinstance(model, Amendment):
        header.base, header.forgotten = model.base, model.forgotten
    else:
        header.label = model.label
        if learned := model.learned:
            function = learned.function
            header.bias, header.gamma, header.is_guided = function.bias, function.gamma, learned.is_guided
            arrays |= {
                "support": function.vectors.astype(np.float32),
                "coefficients": function.coefficients,
                "vectors": learned.vectors.astype(np.float16),
                "weights": learned.weights,
            }
    arrays["header"] = np.frombuffer(msgspec.json.encode(header), np.uint8)
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items() if array.size})


def parse(data: bytes, name: str) -> Model | Amendment:
    """`name` is for the error message."""
    try:
        arrays = safetensors.numpy.load(data)
        number = msgspec.json.decode(arrays["header"].tobytes(), type=_Stamp).format
        if number == FORMAT:
            return _assemble(arrays)
        if number == 1:
            return first_format.convert(arrays)
    except (safetensors.SafetensorError, KeyError, IndexError, ValueError, TypeError, InvalidInputError) as error:
        raise InvalidInputError(f"{name} is not a bagrank model, or is damaged. Export or train it again.") from error
    raise InvalidInputError(f"{name} has model format {number}; this release reads up to {FORMAT}. Upgrade bagrank.")


def _entry(image: str, mark: Mark) -> _MarkEntry:
    return _MarkEntry(image, mark.is_right, None if np.isnan(mark.text) else float(mark.text), mark.whole is not None)


def _assemble(arrays: Arrays) -> Model | Amendment:
    header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("a number is not finite")
    seen = [entry.image for entry in header.marks if entry.has_whole]
    wholes = dict(zip(seen, arrays.get("marks.wholes", ()), strict=True))
    marks = {
        entry.image: Mark(entry.is_right, vector, wholes.get(entry.image), np.nan if entry.text is None else entry.text)
        for entry, vector in zip(header.marks, arrays.get("marks.vectors", ()), strict=True)
    }
    if header.label is None:
        return Amendment(header.base, marks, header.forgotten)
    learned = None
    if "support" in arrays:
        function = KernelFunction(arrays["support"], arrays["coefficients"], header.bias, "rbf", header.gamma)
        learned = CategoryModel(function, arrays["vectors"].astype(np.float32), arrays["weights"], header.is_guided)
        if not len(learned.vectors) == len(learned.weights) == len(header.label.ids):
            raise ValueError("the arrays do not fit each other")
        function.decision(learned.vectors[:1])  # raises if their shapes differ
    return Model(header.label, learned, marks)
