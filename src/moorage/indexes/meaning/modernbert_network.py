"""Running a ModernBERT in numpy. The default model is one."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from moorage.indexes.meaning import layers, safetensors_file
from moorage.indexes.meaning.safetensors_file import as_floats
from moorage.store.similarity import Vector

_WORDS = "embeddings.tok_embeddings.weight"


class ModernBertNetwork:
    def __init__(self, weights: Path, config: dict[str, Any]) -> None:
        tensors = safetensors_file.read(weights)
        if config.get("hidden_activation") != "gelu" or any(name.endswith(".bias") for name in tensors):
            raise ValueError("this kind of ModernBERT needs ONNX weights")
        self._config = config
        self._heads: int = config["num_attention_heads"]
        self._words = tensors.pop(_WORDS)  # this is nearly half of the file, and a text needs only a few of its rows
        self._weights = {name.removesuffix(".weight"): as_floats(tensor) for name, tensor in tensors.items()}
        self._thread_pools = ThreadpoolController()

    def __call__(self, tokens: NDArray[np.int64]) -> Vector:
        config, positions = self._config, np.arange(len(tokens))
        head_size = config["hidden_size"] // self._heads
        # In some layers a token attends to the whole text, and in the others only to its neighbours.
        is_near = np.abs(positions[:, None] - positions) <= config["local_attention"] // 2
        whole = _Rotation(positions, head_size, config["global_rope_theta"]), None
        near = _Rotation(positions, head_size, config["local_rope_theta"]), np.where(is_near, 0, np.float32("-inf"))
        states = self._normalise("embeddings.norm", as_floats(self._words[tokens]))
        with self._thread_pools.limit(limits=1):
            for number in range(config["num_hidden_layers"]):
                layer = f"layers.{number}"
                rotation, mask = near if number % config["global_attn_every_n_layers"] else whole
                normalised = self._normalise(f"{layer}.attn_norm", states) if number else states
                states = states + self._attend(layer, normalised, rotation, mask)
                states += self._feed_forward(layer, self._normalise(f"{layer}.mlp_norm", states))
        return self._normalise("final_norm", states)

    def _attend(self, layer: str, states: Vector, rotation: "_Rotation", mask: Vector | None) -> Vector:
        projected = self._linear(f"{layer}.attn.Wqkv", states).reshape(len(states), 3, self._heads, -1)
        queries, keys, values = projected.transpose(1, 2, 0, 3)
        attended = layers.attention(rotation.apply(queries), rotation.apply(keys), values, mask)
        return self._linear(f"{layer}.attn.Wo", attended)

    def _feed_forward(self, layer: str, states: Vector) -> Vector:
        widened, gate = np.split(self._linear(f"{layer}.mlp.Wi", states), 2, axis=-1)
        return self._linear(f"{layer}.mlp.Wo", layers.gelu(widened) * gate)

    def _linear(self, name: str, states: Vector) -> Vector:
        return states @ self._weights[name].T

    def _normalise(self, name: str, states: Vector) -> Vector:
        return layers.standardised(states, self._config["norm_eps"]) * self._weights[name]


class _Rotation:
    """Rotary position embeddings: each pair of dimensions turns by an angle that grows with the position."""

    def __init__(self, positions: NDArray[np.int64], head_size: int, base: float) -> None:
        angles = np.outer(positions, base ** -(np.arange(0, head_size, 2) / head_size))
        self._cosines, self._sines = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    def apply(self, by_head: Vector) -> Vector:
        x, y = np.split(by_head, 2, axis=-1)
        return np.concatenate([x * self._cosines - y * self._sines, y * self._cosines + x * self._sines], axis=-1)
