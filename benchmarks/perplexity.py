"""Scores a language model's predictions against a text, and against its own in float32."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

WINDOW, WINDOWS = 512, 8

# From a window's tokens to a row of logits for each.
Predict = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Score:
    perplexity: float
    # The mean Kullback-Leibler divergence from float32's predictions, in nats a token.
    divergence: float


def _log_probabilities(predict: Predict, window: np.ndarray) -> np.ndarray:
    """For each token but the first, given those before it."""
    logits = predict(window)[:-1]
    logits = logits - logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


class Reference:
    """A folder with the windows of a text, and the float32 model's predictions for each."""

    def __init__(self, folder: Path) -> None:
        self.windows = np.load(folder / "windows.npy")
        self._predictions = np.load(folder / "predictions.npy", mmap_mode="r")

    @staticmethod
    def write(folder: Path, tokens: list[int], predict: Predict) -> None:
        windows = np.array(tokens[: WINDOWS * WINDOW], np.int64).reshape(WINDOWS, WINDOW)
        np.save(folder / "windows.npy", windows)
        np.save(folder / "predictions.npy", [_log_probabilities(predict, w) for w in windows])

    def own_score(self) -> Score:
        return Score(math.exp(statistics.mean(map(_loss, self._predictions, self.windows))), 0)

    def score(self, predict: Predict) -> Score:
        losses, divergences = [], []
        for window, expected in zip(self.windows, self._predictions, strict=True):
            got = _log_probabilities(predict, window)
            losses.append(_loss(got, window))
            divergences.append(float((np.exp(expected) * (expected - got)).sum(-1).mean()))
        return Score(math.exp(statistics.mean(losses)), statistics.mean(divergences))


def _loss(log_probabilities: np.ndarray, window: np.ndarray) -> float:
    return -float(np.take_along_axis(log_probabilities, window[1:, None], -1).mean())
