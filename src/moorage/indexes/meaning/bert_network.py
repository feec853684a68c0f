"""Running a BERT or an XLM-RoBERTa in numpy, for the models that are published without ONNX weights."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from moorage.store.similarity import Vector

_FIRST_POSITIONS = {"bert": 0, "xlm-roberta": 2}
_NUMBER_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_WORDS = "embeddings.word_embeddings.weight"


class BertNetwork:
    def __init__(self, weights: Path, config: dict[str, Any]) -> None:
        if config.get("model_type") not in _FIRST_POSITIONS or config.get("hidden_act") != "gelu":
            raise ValueError(f"a model of the type {config.get('model_type')} needs ONNX weights")
        self._config = config
        tensors = _read_safetensors(weights)
        self._words = tensors.pop(_WORDS)  # this can be most of the file, and a text needs only a few of its rows
        self._weights = {name: _as_floats(tensor) for name, tensor in tensors.items()}
        self._thread_pools = ThreadpoolController()

    def __call__(self, tokens: NDArray[np.int64]) -> Vector:
        positions = _FIRST_POSITIONS[self._config["model_type"]] + np.arange(len(tokens))
        states = _as_floats(self._words[tokens]) + self._weights["embeddings.position_embeddings.weight"][positions]
        states = self._normalise("embeddings", states + self._weights["embeddings.token_type_embeddings.weight"][0])
        with self._thread_pools.limit(limits=1):
            for number in range(self._config["num_hidden_layers"]):
                layer = f"encoder.layer.{number}"
                attended = self._linear(f"{layer}.attention.output.dense", self._attend(layer, states))
                states = self._normalise(f"{layer}.attention.output", states + attended)
                widened = _gelu(self._linear(f"{layer}.intermediate.dense", states))
                states = self._normalise(f"{layer}.output", states + self._linear(f"{layer}.output.dense", widened))
        return states

    def _attend(self, layer: str, states: Vector) -> Vector:
        by_head = (len(states), self._config["num_attention_heads"], -1)
        queries, keys, values = (
            self._linear(f"{layer}.attention.self.{part}", states).reshape(by_head).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = queries @ keys.swapaxes(1, 2) / queries.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        attended: Vector = shares @ values / shares.sum(axis=-1, keepdims=True)
        return attended.swapaxes(0, 1).reshape(states.shape)

    def _linear(self, name: str, states: Vector) -> Vector:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalise(self, name: str, states: Vector) -> Vector:
        spread = np.sqrt(states.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        standard: Vector = (states - states.mean(axis=-1, keepdims=True)) / spread
        return standard * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]


def _gelu(x: Vector) -> Vector:
    """Apply the usual approximation of GELU, because numpy has no error function."""
    result: Vector = 0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x)))
    return result


def _read_safetensors(path: Path) -> dict[str, NDArray[Any]]:
    """Map a file's tensors into memory. The format's own library cannot give bfloat16 to numpy."""
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    header_end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    tensors = {}
    for name, tensor in json.loads(data[8:header_end].tobytes()).items():
        if number_type := _NUMBER_TYPES.get(tensor.get("dtype")):
            start, end = tensor["data_offsets"]
            tensors[name] = data[header_end + start : header_end + end].view(number_type).reshape(tensor["shape"])
    return tensors


def _as_floats(tensor: NDArray[Any]) -> Vector:
    if tensor.dtype == np.uint16:  # a bfloat16 is the upper half of a float32
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    return tensor.astype(np.float32)
