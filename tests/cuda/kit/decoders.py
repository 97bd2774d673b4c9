"""Decoders over 100 steps, with each step's logits against those of transformers."""

import copy
import itertools
from functools import partial

import numpy as np
import torch
import transformers

import aotc

from ...helpers.small_models import feed, sample
from .accuracy import assert_within_twice, error_of
from .libraries import libraries_that_ran

STEPS = 100
BLOCK_SIZE = 16
#: The value of `quantize` for each kind of weights.
WEIGHTS = {"bfloat16": None, "int8": "int8-weights", "int4": "int4-weights"}


def llama(device, weights, layers):
    """With the widths of a 135M model, and weights that their narrow form holds all but exactly."""
    torch.manual_seed(0)
    width, inner, heads, words = (64, 96, 2, 96) if device.is_emulated else (576, 1536, 9, 49152)
    config = transformers.LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=1 if device.is_emulated else layers,
        num_attention_heads=heads,
        num_key_value_heads=max(1, heads // 3),
        tie_word_embeddings=False,
    )
    model = transformers.LlamaForCausalLM(config).bfloat16().float().eval().requires_grad_(False)
    least, most = (-127, 127) if weights == "int8" else (-7, 7)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            steps = torch.randint_like(layer.weight, least, most + 1)
            if weights == "int4":  # Some layers get a fifth bit, and only the ends suit both.
                steps = torch.where(torch.rand_like(steps) < 0.5, float(least), float(most))
            steps[:, 0::32], steps[:, 1::32] = least, most
            layer.weight.copy_(
                steps * 2.0 ** -(steps.std() * layer.in_features**0.5).log2().round()
            )
    return model


def in_bfloat16(model):
    """As `from_pretrained` would load it, which leaves the rotary frequencies in float32."""
    narrow = copy.deepcopy(model)
    for parameter in narrow.parameters():
        parameter.data = parameter.data.bfloat16()
    return narrow


def compile_decoder(device, model, weights, **options):
    options |= {"device": "cuda", "target": device.target, "quantize": WEIGHTS[weights]}
    return aotc.compile_decoder(in_bfloat16(model), **options)


def assert_follows(device, model, artifact, weights, sequences):
    """`sequences` pairs tokens with the logits that aotc gave, by the position of their token."""
    narrow, ours, eager = in_bfloat16(model).to(device.torch), [], []
    model = model.to(device.torch)
    for tokens, logits in sequences:
        ids = torch.tensor([tokens], device=device.torch)
        exact, rounded = model(ids).logits[0], narrow(ids).logits[0]
        ours += [error_of(row, exact[at]) for at, row in logits]
        eager += [error_of(rounded[at], exact[at]) for at, _ in logits]
    assert libraries_that_ran(artifact) == ({"cuBLASLt"} if weights == "bfloat16" else set())
    return assert_within_twice(np.max(ours), np.max(eager))


def contiguous(device, weights):
    """Single tokens, with pieces of a prompt between them, and a turn that is taken back."""
    model = llama(device, weights, layers=4)
    artifact = compile_decoder(device, model, weights, capacity=512)
    tokens = torch.randint(model.config.vocab_size, [512]).tolist()
    logits, position = [], 0
    for step in range(STEPS):
        count = {0: 37, 30: 5, 60: 1 if device.is_emulated else 300}.get(step, 1)
        position -= 7 * (step == 50)
        entry = "decode" if count == 1 else "prefill"
        row = feed(artifact, entry, tokens[position : position + count], position)[0, -1]
        position += count
        logits.append((position - 1, row))
    assert artifact.info().graph_launches > STEPS // 2, "decoding was not replayed as a graph"
    return assert_follows(device, model, artifact, weights, [(tokens[:position], logits)])


def paged(device, weights):
    """Requests come and go, so that prompts and decoding share their batches."""
    model = llama(device, weights, layers=4)
    longest = 12 if device.is_emulated else 300
    options = {"capacity": 512, "blocks": 8 + longest // 4, "block_size": BLOCK_SIZE}
    artifact = compile_decoder(device, model, weights, **options)
    logits, mixed = {}, []

    class Engine(sample("continuous_batching.py").Engine):
        def _run(self, batch):
            rows = super()._run(batch)
            for (request, count), row in zip(batch, rows, strict=True):
                logits.setdefault(request, []).append(
                    (request.cached + count - 1, torch.tensor(row))
                )
            mixed.append({count > 1 for _, count in batch} == {False, True})
            return rows

    engine, random = Engine(artifact, budget=longest // 2), np.random.default_rng(0)
    for step in range(STEPS):
        if step % 6 == 0 or engine.is_idle:
            prompt = random.integers(model.config.vocab_size, size=random.integers(2, longest))
            engine.submit(prompt.tolist(), int(random.integers(8, 24)))
        engine.step()
    assert len(mixed) == STEPS and sum(mixed) > STEPS // 10, "too few batches were mixed"
    sequences = [(request.tokens, rows) for request, rows in logits.items()]
    return assert_follows(device, model, artifact, weights, sequences)


def checks(device, plan):
    for weights, check in itertools.product(WEIGHTS, [contiguous, paged]):
        yield f"{check.__name__}-{weights}", partial(check, device, weights)
