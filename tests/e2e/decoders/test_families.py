"""One family for each mechanism, and a slice of the sweep. `./dev test -m slow` compiles more."""

import json
import random
import warnings

import pytest
import torch

import aotc
from small_models import assert_batches_as_alone, feed

from .compare import (
    CACHES,
    CAPACITY,
    TOLERANCE,
    Eager,
    decoder_of,
    largest_error,
    sequences,
    verdict,
    whole_logits,
)
from .models import TYPES, small_model

pytestmark = pytest.mark.filterwarnings("ignore:.*one token at a time")

MECHANISMS = {
    "gemma2": "capped scores",
    "gpt_oss": "sinks",
    "llama4_text": "chunks, complex rotary, and a scale that follows from the cache's length",
    "gemma4_text": "shared keys and values",
    "qwen3_next": "a gated delta rule",
    "mamba": "no attention",
    "bamba": "Mamba-2 between attention layers",
    "falcon_h1": "Mamba-2 beside attention, with an input that it scales before projecting it",
    "zamba2": "a least time step, and attention layers that share weights",
    "lfm2": "convolutional state",
    "bart": "positions that follow from the cache's length",
    "roberta": "positions that start after the padding",
    "bloom": "attention of its own",
    "deepseek_v32": "an indexer",
}
ALWAYS_COMPILED = {("gpt_oss", "contiguous"), ("llama4_text", "paged"), ("bloom", "paged")}
ALWAYS_COMPILED |= {("falcon_h1", "contiguous")}
REFUSED = """
    blt cpmant gemma4_assistant gemma4_unified_assistant gpt_neo minimax moshi musicgen
    musicgen_melody openai-gpt prophetnet recurrent_gemma reformer rwkv xlm xlnet xlstm
"""
THRESHOLD = 38
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.5] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": THRESHOLD,
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def assert_close(logits, expected):
    torch.testing.assert_close(logits, expected, rtol=0, atol=TOLERANCE * expected.abs().max())


def last_logits(model, ids):
    return model(input_ids=ids[None], use_cache=False).logits[0, -1]


@pytest.mark.parametrize("name", [x for x in MECHANISMS if x != "deepseek_v32"])
def test_mechanism_in_eager(name):
    kind, details = verdict(name, ["paged"], eager=True)
    assert (kind, "at a time" in details) == ("right", name == "bloom"), details


@pytest.mark.parametrize(
    ("name", "cache"),
    [
        pytest.param(
            name, cache, marks=[] if (name, cache) in ALWAYS_COMPILED else pytest.mark.slow
        )
        for name in MECHANISMS
        for cache in CACHES
    ],
)
def test_mechanism(name, cache):
    kind, details = verdict(name, [cache])
    assert kind == "right", details


@pytest.mark.parametrize("name", random.Random(0).sample(sorted(set(TYPES) - set(MECHANISMS)), 8))
def test_slice(name):
    kind, details = verdict(name, ["contiguous"], eager=True)
    assert kind == ("refused" if name in REFUSED.split() else "right"), details


def test_shared_keys_and_values_are_cached_once():
    model = small_model("gemma4_text")
    assert len(model.model.layers) == 4
    assert len(Eager(model, CAPACITY).module.kv_cache.layers) == 2


def test_the_check_reaches_past_a_window_that_no_mask_states():
    """Only this model's cache slides, and its window lies past the check's usual reach."""
    model = small_model("moshi", sliding_window=3000, max_position_embeddings=8000)
    with pytest.raises(aotc.Error, match="cannot be reproduced at position 6000"):
        Eager(model, 8000)
    Eager(model, 3000)


def test_recurrent_state_goes_on_or_starts_anew():
    model, ids = small_model("mamba"), sequences()[0]
    chat = decoder_of(model, "contiguous")
    assert largest_error(chat, "contiguous", whole_logits(model)) < TOLERANCE
    feed(chat, "prefill", ids[:9].tolist(), 0)
    with pytest.raises(aotc.Error, match="goes back by 2.* must be 0 or the number of cached"):
        feed(chat, "decode", [4], 7)
    with pytest.raises(aotc.Error, match="position is 10, but must be from 0 to 9"):
        feed(chat, "decode", [4], 10)
    assert_close(feed(chat, "decode", [int(ids[9])], 9)[0, 0], last_logits(model, ids[:10]))

    retrained = small_model("mamba")
    for x in retrained.parameters():
        x.mul_(0.9)
    chat.load_weights(retrained.state_dict())
    assert_close(feed(chat, "prefill", ids[:9].tolist(), 0)[0, 0], last_logits(retrained, ids[:9]))


def test_recurrent_state_in_batches():
    model, ids = small_model("qwen3_next"), sequences()[0]
    sizes = {"capacity": 32, "blocks": 12, "block_size": 4}
    artifact = aotc.compile_decoder(model, **sizes, target="native")
    assert json.loads(artifact.file("decoder.json"))["recurrent"]
    assert_batches_as_alone(model, artifact)

    # The first two requests have no tokens, and the last two tokens have no request.
    table = torch.tensor([[-1] * 8, [0] * 8, range(8)]).int()
    for begin, end in (0, 5), (5, 6), (6, 9):
        positions = torch.tensor([*range(begin, end), -1, 99])
        slots = torch.tensor([*range(begin, end), -1, -1])
        lengths, starts = torch.tensor([0, 0, end]).int(), torch.tensor([0, 0, 0, end - begin])
        inputs = ids[begin : end + 2], positions, slots, table, lengths, starts.int()
        assert_close(artifact.run("step", *inputs)["logits"][2], last_logits(model, ids[:end]))


def test_time_steps_keep_their_limits_for_single_tokens_too():
    model = small_model("mamba2", time_step_limit=(0.02, 0.05))
    assert largest_error(Eager(model, CAPACITY), "contiguous", whole_logits(model)) < TOLERANCE


def test_a_recurrent_cache_gives_no_page_back_to_a_window():
    model = small_model("phi3", sliding_window=12)
    stateful = small_model(
        "phi3",
        sliding_window=12,
        rope_parameters=LONG_ROPE,
        original_max_position_embeddings=THRESHOLD,
    )
    groups = [
        Eager(x, CAPACITY, blocks=2).module.description()["groups"] for x in (model, stateful)
    ]
    assert groups == [[{"window": 12, "chunk": 0}], [{"window": 0, "chunk": 0}]]


def test_a_block_has_as_many_bytes_of_tokens_as_of_state():
    cache = Eager(small_model("bamba"), CAPACITY, blocks=2).module.kv_cache
    state = sum(x.nbytes for name, x in cache.named_buffers() if name.startswith("state")) // 2
    assert state <= cache.description()["block_bytes"] - state < 2 * state
    assert Eager(small_model("mamba"), CAPACITY, blocks=2).module.kv_cache.block_size == CAPACITY


def test_projections_stay_outside_the_loop():
    (mixer,) = Eager(small_model("qwen3_next"), CAPACITY).module.plan.mixers
    layer = mixer.module
    assert (set(mixer.heads), mixer.tail) == (
        {layer.in_proj_qkvz, layer.in_proj_ba},
        layer.out_proj,
    )
    # This one scales its input first.
    mixer, _ = Eager(small_model("falcon_h1"), CAPACITY).module.plan.mixers
    assert list(mixer.heads) == [mixer.module.in_proj]


@pytest.mark.parametrize("cache", ["contiguous", pytest.param("paged", marks=pytest.mark.slow)])
def test_longrope_recomputes_at_its_threshold(cache):
    model = small_model(
        "phi3", rope_parameters=LONG_ROPE, original_max_position_embeddings=THRESHOLD
    )
    ids = sequences()
    for kind, eager in (cache, False), ("paged", True):
        decoder = decoder_of(model, kind, eager)
        error = largest_error(decoder, kind, lambda r, length: last_logits(model, ids[r][:length]))
        assert error < TOLERANCE


@pytest.mark.parametrize("name", ["phi3", "llama"])
def test_longrope_generates_as_transformers_does_or_warns(name):
    model = small_model(name, rope_parameters=LONG_ROPE, original_max_position_embeddings=THRESHOLD)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        Eager(model, THRESHOLD)
        decoder = Eager(model, CAPACITY)
    warned = sum("matches only generate(use_cache=False)" in str(x.message) for x in notes)
    assert warned == (name == "llama")

    prompt = sequences()[0][None, : THRESHOLD - 2]
    settings = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": [], "pad_token_id": 0}
    made = model.generate(
        prompt, use_cache=not warned, output_logits=True, return_dict_in_generate=True, **settings
    )
    begin = 0
    for end, expected in enumerate(made.logits, prompt.shape[1]):
        logits = decoder.run("prefill", made.sequences[:, begin:end], torch.tensor([begin]))
        assert_close(logits["logits"][0], expected)
        begin = end


@pytest.mark.filterwarnings("ignore:.*longrope changes its frequencies")
@pytest.mark.parametrize("name", ["phi3", "llama"])
def test_longrope_recomputes_all_logits_and_when_going_back(name):
    model = small_model(name, rope_parameters=LONG_ROPE, original_max_position_embeddings=THRESHOLD)
    ids, decoder = sequences()[0][None], Eager(model, CAPACITY, all_logits=True)
    for begin, end in (0, 30), (30, 50), (45, 47), (20, 25), (25, 38), (38, 39):
        logits = decoder.run("prefill", ids[:, begin:end], torch.tensor([begin]))["logits"]
        assert_close(logits, model(ids[:, :end]).logits[:, begin:])


def test_a_model_that_takes_one_token_at_a_time_says_so_and_gives_all_logits():
    model, ids = small_model("bloom"), sequences()[1][None]
    with pytest.warns(UserWarning, match="because it does not use the attention interface"):
        decoder = Eager(model, CAPACITY, all_logits=True)
    assert_close(decoder.run("prefill", ids, torch.tensor([0]))["logits"], model(ids).logits)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bamba", "qwen3_next"])
def test_state_of_a_bfloat16_model(name):
    model = small_model(name)
    expected = whole_logits(model)
    own = whole_logits(model.bfloat16())
    ids = sequences()[0].tolist()
    chat = decoder_of(model, "contiguous")
    logits = torch.cat([feed(chat, "prefill", ids[i : i + 5], i)[0] for i in range(0, 100, 5)])
    exact, rounded = (torch.stack([x(0, n) for n in range(5, 101, 5)]) for x in (expected, own))
    assert (logits - exact).norm() < 2 * (rounded - exact).norm()
