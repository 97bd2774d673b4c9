"""Chooses a request's next token from its row of logits, in a few passes and with no sort.

The rules and their order are vLLM's. A draw depends on the seed, the position and the row alone, so
neither a request's batch nor a preemption changes its tokens. Nothing here imports vLLM.
"""

import hashlib
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

_BLOCK = 256


class Sampler:
    """For one request, whose SamplingParams vLLM has validated."""

    def __init__(self, params: Any, prompt_length: int, seed: int) -> None:
        self._params = params
        self._prompt_length = prompt_length
        self._seed = seed % 2**64
        self._is_penalized = bool(
            params.repetition_penalty != 1 or params.frequency_penalty or params.presence_penalty
        )
        self._is_adjusted = self._is_penalized or bool(
            params.allowed_token_ids
            or params.logit_bias
            or params.min_tokens
            or params.bad_words_token_ids
        )

    def sample(self, logits: np.ndarray, tokens: list[int], mask: np.ndarray | None = None) -> int:
        """`tokens` are the prompt and the output so far. `mask` is a grammar's: a bit for each."""
        params = self._params
        if mask is None and not self._is_adjusted and not params.temperature:
            return int(logits.argmax())
        with np.errstate(all="ignore"):
            if mask is not None:
                bits = np.unpackbits(mask.view(np.uint8), count=len(logits), bitorder="little")
                logits = np.where(bits.view(np.bool_), logits, np.float32(-np.inf))
            if self._is_adjusted:
                logits = self._adjusted(logits, tokens, has_grammar=mask is not None)
            best = int(logits.argmax())
            if not params.temperature or not math.isfinite(logits[best]):
                return best
            return self._draw(logits, logits[best], _uniforms(self._seed, len(tokens)))

    def _adjusted(self, given: np.ndarray, tokens: list[int], has_grammar: bool) -> np.ndarray:
        params, output = self._params, tokens[self._prompt_length :]
        if allowed := params.allowed_token_ids:
            logits = np.full_like(given, -np.inf)
            logits[allowed] = given[allowed]
        else:
            logits = given.copy()
        if bias := params.logit_bias:
            logits[list(bias)] += list(bias.values())
        if len(output) < params.min_tokens:
            stops = [x for x in params.all_stop_token_ids if 0 <= x < len(logits)]
            before, logits[stops] = logits[stops], -np.inf
            if has_grammar and logits.max() == -np.inf:
                logits[stops] = before  # The grammar has ended, and allows nothing else.
        if self._is_penalized:
            ids = np.array(tokens)
            seen, penalty = logits[ids], params.repetition_penalty
            logits[ids] = np.where(seen > 0, seen / penalty, seen * penalty)
            made, counts = np.unique(ids[self._prompt_length :], return_counts=True)
            logits[made] -= params.frequency_penalty * counts + params.presence_penalty
        for *start, last in params.bad_words_token_ids or ():
            if last < len(logits) and (not start or output[-len(start) :] == start):
                logits[last] = -np.inf
        return logits

    def _draw(self, logits: np.ndarray, peak: np.float32, uniforms: Iterator[float]) -> int:
        params, ids = self._params, None
        floor = peak + params.temperature * math.log(params.min_p) if params.min_p else -np.inf
        if 0 < params.top_k < len(logits):
            floor = max(floor, np.partition(logits, -params.top_k)[-params.top_k])
        if floor > -np.inf:
            ids = np.flatnonzero(logits >= floor)
            logits = logits[ids]
        weights = logits - peak
        if params.temperature != 1:
            weights /= params.temperature
        index = _draw_from_nucleus(np.exp(weights, out=weights), params.top_p, uniforms)
        return index if ids is None else int(ids[index])


def _uniforms(seed: int, position: int) -> Iterator[float]:
    """From [0, 1)."""
    for attempt in itertools.count():
        digest = hashlib.blake2b(struct.pack("<3Q", seed, position, attempt), digest_size=8)
        yield (int.from_bytes(digest.digest(), "little") >> 11) / 2**53


def _draw_from_nucleus(weights: np.ndarray, top_p: float, uniforms: Iterator[float]) -> int:
    """By rejection. A token is in the nucleus if the likelier ones weigh less than `top_p`.

    If it is not, then the whole nucleus is among those, and the next draw is from them alone. That
    halves the weight on average, so even a tiny `top_p` takes few rounds.
    """
    starts = np.arange(0, len(weights), _BLOCK)
    sums = np.add.reduceat(weights, starts).cumsum(dtype=np.float64)
    limit = top_p * sums[-1]
    while True:
        start = _BLOCK * _search(sums, next(uniforms))
        within = weights[start : start + _BLOCK].cumsum(dtype=np.float64)
        index = start + _search(within, next(uniforms))
        if top_p == 1:
            return index
        weights *= weights > weights[index]
        sums = np.add.reduceat(weights, starts).cumsum(dtype=np.float64)
        if sums[-1] < limit:
            return index


def _search(sums: np.ndarray, uniform: float) -> int:
    """In running sums. An item of no weight is never found."""
    return int(sums.searchsorted((1 - uniform) * sums[-1]))


def score(
    logits: np.ndarray, token: int, others: int | Sequence[int], is_normalized: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Returns the ids and scores of `token` and then of others, and its rank from 1.

    A number of others stands for that many of the likeliest, and -1 for all.
    """
    if isinstance(others, int):
        count = len(logits) if others < 0 else min(others, len(logits))
        top = np.argpartition(logits, -count)[-count:] if count else np.empty(0, np.int64)
        others = top[np.lexsort((top, -logits[top]))].tolist()
    ids = np.array([token, *others], np.int32)
    scores = logits[ids]
    if is_normalized:
        with np.errstate(all="ignore"):
            peak = logits.max()
            scores = scores - peak - np.log(np.exp(logits - peak).sum())
    return ids, scores, int(np.count_nonzero(logits >= logits[token]))
