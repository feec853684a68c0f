"""Running a BERT or a RoBERTa in numpy, for the models that are published without ONNX weights."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from moorage.indexes.meaning import layers, safetensors_file
from moorage.indexes.meaning.safetensors_file import as_floats
from moorage.store.similarity import Vector

_FIRST_POSITIONS = {"bert": 0, "roberta": 2, "xlm-roberta": 2}
_WORDS = "embeddings.word_embeddings.weight"


class BertNetwork:
    def __init__(self, weights: Path, config: dict[str, Any]) -> None:
        if config.get("model_type") not in _FIRST_POSITIONS or config.get("hidden_act") != "gelu":
            raise ValueError(f"a model of the type {config.get('model_type')} needs ONNX weights")
        self._config = config
        tensors = safetensors_file.read(weights)
        self._words = tensors.pop(_WORDS)  # this can be most of the file, and a text needs only a few of its rows
        self._weights = {name: as_floats(tensor) for name, tensor in tensors.items()}
        self._thread_pools = ThreadpoolController()

    def __call__(self, tokens: NDArray[np.int64]) -> Vector:
        positions = _FIRST_POSITIONS[self._config["model_type"]] + np.arange(len(tokens))
        states = as_floats(self._words[tokens]) + self._weights["embeddings.position_embeddings.weight"][positions]
        states = self._normalise("embeddings", states + self._weights["embeddings.token_type_embeddings.weight"][0])
        with self._thread_pools.limit(limits=1):
            for number in range(self._config["num_hidden_layers"]):
                layer = f"encoder.layer.{number}"
                attended = self._linear(f"{layer}.attention.output.dense", self._attend(layer, states))
                states = self._normalise(f"{layer}.attention.output", states + attended)
                widened = layers.gelu(self._linear(f"{layer}.intermediate.dense", states))
                states = self._normalise(f"{layer}.output", states + self._linear(f"{layer}.output.dense", widened))
        return states

    def _attend(self, layer: str, states: Vector) -> Vector:
        by_head = (len(states), self._config["num_attention_heads"], -1)
        queries, keys, values = (
            self._linear(f"{layer}.attention.self.{part}", states).reshape(by_head).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        return layers.attention(queries, keys, values)

    def _linear(self, name: str, states: Vector) -> Vector:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalise(self, name: str, states: Vector) -> Vector:
        standard = layers.standardised(states, self._config["layer_norm_eps"])
        return standard * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
