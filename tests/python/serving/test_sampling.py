"""The engine's sampler against the definitions, which sort. It needs no vLLM."""

from types import SimpleNamespace

import numpy as np
import pytest

from aotc._vllm.sampling import Sampler, score

DEFAULTS = {
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "allowed_token_ids": None,
    "logit_bias": None,
    "min_tokens": 0,
    "all_stop_token_ids": {3},
    "bad_words_token_ids": None,
}
PROMPT = [0]


def sampler(seed=0, **options):
    return Sampler(SimpleNamespace(**DEFAULTS | options), len(PROMPT), seed)


def distribution(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    weights[weights < min_p] = 0
    order = np.argsort(-weights)
    weights[order[top_k or len(order) :]] = 0
    before = weights[order].cumsum() - weights[order]
    weights[order[before >= top_p * weights.sum()]] = 0
    return weights / weights.sum()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 7},
        {"top_p": 0.9},
        {"top_p": 0.2, "temperature": 2.0},
        {"min_p": 0.1, "temperature": 1.4},
        {"top_k": 40, "top_p": 0.7, "min_p": 0.01, "temperature": 1.3},
    ],
)
def test_draws_follow_the_distribution(options):
    logits = np.random.default_rng(0).normal(0, 2, 700).astype(np.float32)
    logits[256:512], logits[::9] = -np.inf, -np.inf
    count, untouched = 4000, logits.copy()
    # Over seeds, and over positions.
    draws = [sampler(i // 50, **options).sample(logits, [0] * (1 + i % 50)) for i in range(count)]
    found, expected = np.bincount(draws, minlength=700), count * distribution(logits, **options)
    assert not found[expected == 0].any() and found[expected > 15].all()
    common = expected >= 5
    errors = (found - expected)[common] ** 2 / expected[common]
    assert errors.sum() < len(errors) + 4 * np.sqrt(2 * len(errors))
    assert (logits == untouched).all()


def test_the_narrowest_settings_are_greedy():
    logits = np.random.default_rng(1).normal(0, 0.1, 1000).astype(np.float32)
    for options in {"temperature": 0}, {"top_k": 1}, {"top_p": 1e-300}, {"min_p": 1.0}:
        draws = {sampler(seed, **options).sample(logits, PROMPT) for seed in range(-3, 9)}
        assert draws == {logits.argmax()}


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_logits_that_are_not_finite_still_give_a_token(value):
    for logits in np.full(5, value, np.float32), np.array([0, 1, value, 2, 0], np.float32):
        assert sampler(top_p=0.5, top_k=2).sample(logits, PROMPT) in range(5)


def test_bad_words_are_only_barred_at_their_ends():
    choose = sampler(temperature=0, bad_words_token_ids=[[4], [0, 1, 3]]).sample
    logits = np.arange(5, dtype=np.float32)
    assert [choose(logits, x) for x in ([0], [0, 1], [0, 0, 1])] == [3, 3, 2]


def test_a_finished_grammar_may_stop_before_min_tokens():
    choose, logits = sampler(temperature=0, min_tokens=5).sample, np.arange(5, dtype=np.float32)
    assert choose(logits, PROMPT, np.array([0b01010], np.int32)) == 1
    assert choose(logits, PROMPT, np.array([0b01000], np.int32)) == 3


@pytest.mark.parametrize(
    ("others", "ids"), [(0, []), (2, [1, 2]), (-1, [1, 2, 0]), (9, [1, 2, 0]), ([2, 0], [2, 0])]
)
def test_scores(others, ids):
    shares = np.array([0.1, 0.6, 0.3], np.float32)
    found, scores, rank = score(np.log(shares) + 50, 2, others, is_normalized=True)
    assert (found.tolist(), rank) == ([2, *ids], 2)
    np.testing.assert_allclose(np.exp(scores), shares[found], rtol=1e-5)
