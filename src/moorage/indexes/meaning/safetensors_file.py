"""Reading a model's weights from a safetensors file. The format's own library cannot give bfloat16 to numpy."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.store.similarity import Vector

_NUMBER_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read(path: Path) -> dict[str, NDArray[Any]]:
    """Map a file's tensors into memory, by name. Each has to go through `as_floats` before it is used."""
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    header_end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    tensors = {}
    for name, tensor in json.loads(data[8:header_end].tobytes()).items():
        if number_type := _NUMBER_TYPES.get(tensor.get("dtype")):
            start, end = tensor["data_offsets"]
            tensors[name] = data[header_end + start : header_end + end].view(number_type).reshape(tensor["shape"])
    return tensors


def as_floats(tensor: NDArray[Any]) -> Vector:
    if tensor.dtype == np.uint16:  # a bfloat16 is the upper half of a float32
        widened: NDArray[np.uint32] = np.left_shift(tensor, 16, dtype=np.uint32)
        return widened.view(np.float32)
    return tensor.astype(np.float32)
