"""On the CPU, a request's logits have the same bits whatever else is in its batch, and however its
prompt is cut into pieces."""

import itertools

import pytest
import torch

import aotc
from small_models import causal_model, feed

CAPACITY, BLOCK_SIZE = 320, 16
WIDTH = CAPACITY // BLOCK_SIZE
# Deep enough for several slabs of weights, and too large to count as cached.
SIZES = {"hidden_size": 256, "intermediate_size": 1000, "head_dim": 24}
SIZES |= {"max_position_embeddings": CAPACITY, "initializer_range": 0.05}
PROMPTS = torch.randint(97, (9, 300), generator=torch.Generator().manual_seed(0))
FORMS = {
    "float32": ("llama", {}, {}),
    "int8": ("llama", {}, {"quantize": "int8"}),
    "window": ("mistral", {"sliding_window": 70}, {"precision": "bfloat16"}),
}
MORE_FORMS = {
    "avx2": ("llama", {}, {"target": "x86-64-v3"}),
    "int8-weights": ("llama", {}, {"quantize": "int8-weights"}),
    "int4-weights": ("llama", {}, {"quantize": "int4-weights"}),
    "gpt2": ("gpt2", {}, {}),
    "experts": ("qwen3_moe", {"num_experts": 20, "moe_intermediate_size": 64}, {}),
}


def build(form, **cache):
    family, sizes, options = (FORMS | MORE_FORMS)[form]
    model = causal_model(family, **SIZES, **sizes)
    options = {"target": "native", **options, **cache}
    return aotc.compile_decoder(model, capacity=CAPACITY, all_logits=True, **options)


def step(artifact, spans):
    """Takes the range of each request's new positions, and gives the logits of request 0."""
    positions = [torch.tensor(span) for span in spans.values()]
    starts = [0, *itertools.accumulate(map(len, positions))]
    logits = artifact.run(
        "step",
        torch.cat([PROMPTS[r, span] for r, span in spans.items()]),
        torch.cat(positions),
        torch.cat([r * CAPACITY + own for r, own in zip(spans, positions, strict=True)]),
        torch.stack([r * WIDTH + torch.arange(WIDTH) for r in spans]).int(),
        torch.tensor([span.stop for span in spans.values()], dtype=torch.int32),
        torch.tensor(starts, dtype=torch.int32),
    )["logits"]
    place = list(spans).index(0)
    return logits[starts[place] : starts[place + 1]]


def pieces(*lengths):
    ends = itertools.accumulate(itertools.cycle(lengths), initial=0)
    for begin, end in itertools.pairwise(ends):
        if begin >= PROMPTS.shape[1]:
            return
        yield range(begin, min(end, PROMPTS.shape[1]))


@pytest.mark.parametrize(
    "form", [*FORMS, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_FORMS)]
)
def test_paged(form):
    artifact = build(form, blocks=len(PROMPTS) * WIDTH)
    whole = step(artifact, {0: range(300)})
    for lengths in (1,), (2, 3, 7, 33), (255, 9):
        artifact.reset()
        alone = [step(artifact, {0: span}) for span in pieces(*lengths)]
        assert torch.equal(torch.cat(alone), whole)
        among = []
        for i, span in enumerate(pieces(*lengths)):
            others = {r: range(1 + (i * r) % 29) for r in range(1, 1 + i % len(PROMPTS))}
            among.append(step(artifact, {**others, 0: span} if i % 2 else {0: span, **others}))
        assert torch.equal(torch.cat(among), whole)


@pytest.mark.parametrize("form", ["float32", pytest.param("int8", marks=pytest.mark.slow)])
def test_decode_equals_prefill(form):
    artifact = build(form)
    ids = PROMPTS[0].tolist()
    whole = feed(artifact, "prefill", ids, 0)
    each = [feed(artifact, "decode", [token], i) for i, token in enumerate(ids)]
    assert torch.equal(torch.cat(each, 1), whole)
