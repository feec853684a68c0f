"""Running a model from its ONNX weights."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from moorage.store.similarity import Vector

_ONLY_FATAL_ERRORS = 4


class OnnxNetwork:
    def __init__(self, weights: Path) -> None:
        # The runtime reports to its maker unless this is set before it starts.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # in case the program that uses Moorage has started it already
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _ONLY_FATAL_ERRORS
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._input_names = [argument.name for argument in self._session.get_inputs()]

    def __call__(self, tokens: NDArray[np.int64]) -> Vector:
        # A batch of one text needs no padding, and on one thread it is as quick as a larger batch.
        batch = tokens[None]
        inputs = {"input_ids": batch, "attention_mask": np.ones_like(batch), "token_type_ids": np.zeros_like(batch)}
        outputs = self._session.run(None, {name: inputs[name] for name in self._input_names})
        states: Vector = np.atleast_2d(outputs[0][0])  # some models have already pooled their tokens
        return states
