"""Turning a text into a vector, with the model in a folder."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from hashlib import file_digest
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from xxhash import xxh3_128

from moorage.core.codec import replace_surrogates
from moorage.core.errors import InvalidInput
from moorage.core.text import one_line
from moorage.store.similarity import Vector

# The quickest form comes first.
WEIGHTS_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx", "model.safetensors")
SETTINGS_FILES = ("tokenizer.json", "config.json", "1_Pooling/config.json", "config_sentence_transformers.json")
WHAT_WORKS = (
    "A model needs tokenizer.json, and either ONNX weights or the model.safetensors of a BERT, RoBERTa or ModernBERT."
    " Name another model or folder with `moorage semantic on --model`."
)

Network: TypeAlias = Callable[[NDArray[np.int64]], Vector]  # takes a text's tokens, and returns a vector for each

_MOST_TOKENS = 256
_MOST_TOKENS_PER_LETTER = 0.8
_LEAST_TOKENS_OF_A_SCRIPT = 1_200  # English models have a few hundred tokens in some other scripts
_SAMPLE_STEP = 20  # to count those, one token in so many is looked at
_E5 = re.compile(r"\be5\b", re.IGNORECASE)


class Encoder:
    """A loaded model. It uses only the calling thread, and several threads may call it at once."""

    def __init__(self, folder: Path) -> None:
        weights = next((folder / name for name in WEIGHTS_FILES if (folder / name).is_file()), None)
        if weights is None:
            raise InvalidInput(f"there is no model in {folder}", hint=WHAT_WORKS)
        try:
            self._load(folder, weights)
            self.query("Does this model work?")
        except Exception as error:  # the tokenizer and the ONNX runtime raise plain exceptions
            cause = one_line(str(error), 200)
            raise InvalidInput(f"cannot use the model in {folder}: {cause}", hint=WHAT_WORKS) from error

    def can_read(self, text: str) -> bool:
        """Tell whether the model knows a text's script, and need not take the text apart letter by letter.

        Texts that it cannot read all look alike to it, so their similarities would be nonsense.
        """
        start = text[:100]
        if (script := _script_of(start)) not in ("", "LATIN"):
            return self._tokens_by_script[script] >= _LEAST_TOKENS_OF_A_SCRIPT
        tokens = self._tokenizer.encode(replace_surrogates(start), add_special_tokens=False).ids
        return len(tokens) < _MOST_TOKENS_PER_LETTER * len("".join(start.split()))

    def query(self, text: str) -> Vector:
        return self._embed(self._query_prefix + text)

    def passage(self, text: str) -> Vector:
        return self._embed(self._passage_prefix + text)

    @cached_property
    def _tokens_by_script(self) -> Counter[str]:
        """Estimate from a sample how many of the model's tokens are in each script."""
        sample = [[token] for token in range(0, self._tokenizer.get_vocab_size(), _SAMPLE_STEP)]
        counts = Counter(_script_of(self._tokenizer.decode(tokens)) for tokens in sample)
        return Counter({script: count * _SAMPLE_STEP for script, count in counts.items()})

    def _load(self, folder: Path, weights: Path) -> None:
        with weights.open("rb") as file:
            self.checksum = file_digest(file, xxh3_128).hexdigest()
        self._tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self._network = _open_network(weights, _settings(folder / "config.json"))
        self._uses_first_token = _settings(folder / "1_Pooling/config.json").get("pooling_mode_cls_token", False)
        prefixes = _settings(folder / "config_sentence_transformers.json").get("prompts", {})
        if not prefixes and _E5.search(folder.name):  # these models need prefixes, but their files do not say so
            prefixes = {"query": "query: ", "passage": "passage: "}
        self._query_prefix: str = prefixes.get("query", "")
        self._passage_prefix: str = prefixes.get("passage") or prefixes.get("document", "")

    def _embed(self, text: str) -> Vector:
        tokens = self._tokenizer.encode(replace_surrogates(text)).ids
        states = self._network(np.array(tokens, np.int64))
        pooled = states[0] if self._uses_first_token else states.mean(axis=0)
        vector: Vector = (pooled / np.linalg.norm(pooled)).astype(np.float32)
        return vector


def _script_of(text: str) -> str:
    """Return the script that most of a text's letters are in, such as "GREEK". With no letters, return ""."""
    names = (unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha())
    scripts = Counter("CJK" if name.startswith(("HIRAGANA", "KATAKANA")) else name for name in names)
    return max(scripts, key=scripts.__getitem__, default="")


def _open_network(weights: Path, config: dict[str, Any]) -> Network:
    if weights.suffix == ".onnx":
        from moorage.indexes.meaning.onnx_network import OnnxNetwork

        return OnnxNetwork(weights)
    if config.get("model_type") == "modernbert":
        from moorage.indexes.meaning.modernbert_network import ModernBertNetwork

        return ModernBertNetwork(weights, config)
    from moorage.indexes.meaning.bert_network import BertNetwork

    return BertNetwork(weights, config)


def _settings(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}
