"""The arithmetic that the networks which run in numpy have in common."""

import numpy as np

from moorage.store.similarity import Vector


def attention(queries: Vector, keys: Vector, values: Vector, mask: Vector | None = None) -> Vector:
    """Apply attention to arrays by head and token, and return one by token. `mask` is added to each head's scores."""
    scores = queries @ keys.swapaxes(1, 2) / queries.shape[-1] ** 0.5
    if mask is not None:
        scores += mask
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    attended: Vector = shares @ values / shares.sum(axis=-1, keepdims=True)
    return attended.swapaxes(0, 1).reshape(queries.shape[1], -1)


def standardised(states: Vector, epsilon: float) -> Vector:
    """Give each token's state a mean of 0 and a variance of 1."""
    centred = states - states.mean(axis=-1, keepdims=True)
    result: Vector = centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + epsilon)
    return result


def gelu(x: Vector) -> Vector:
    """Apply the usual approximation of GELU, because numpy has no error function."""
    result: Vector = 0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x)))
    return result
