"""Builds the timed decoder for each runner. A call decodes from an empty cache, with no sampling.

aotc has a contiguous cache at a batch of 1, and otherwise a paged one. The peer is transformers
with its static cache, in bfloat16.
"""

import functools

import torch
import transformers

from .decoders import BLOCK_SIZE, compile_decoder, in_bfloat16, llama
from .speed import Built

CAPACITY = 256


def with_aotc(model, weights, tokens, device):
    batch, steps = tokens.shape
    width = CAPACITY // BLOCK_SIZE
    paging = {} if batch == 1 else {"blocks": batch * width, "block_size": BLOCK_SIZE}
    artifact = compile_decoder(device, model, weights, capacity=CAPACITY, **paging)

    def inputs_at(step):
        if batch == 1:
            return tokens[:, step : step + 1].clone(), torch.tensor([step])
        return (
            tokens[:, step].clone(),
            torch.full([batch], step),
            torch.arange(batch) * CAPACITY + step,
            torch.arange(batch * width, dtype=torch.int32).view(batch, width),
            torch.full([batch], step + 1, dtype=torch.int32),
            torch.arange(batch + 1, dtype=torch.int32),
        )

    entry = "decode" if batch == 1 else "step"
    uploaded = [[device.upload(x) for x in inputs_at(step)] for step in range(steps)]
    # An engine keeps its inputs in one place, and so lets a step be one graph.
    arguments = [device.upload(x) for x in inputs_at(0)]
    artifact.warm_up_entry(entry, *arguments)

    def call():
        for inputs in uploaded:
            outputs = artifact.enqueue(entry, *device.moved(inputs, arguments)).outputs
        return [outputs["logits"]]

    return Built(call, steps=steps, artifact=artifact, entry=entry, inputs=inputs_at(0))


def with_transformers(model, tokens, device, compiles):
    model, tokens = in_bfloat16(model).to(device.torch), tokens.to(device.torch)
    cache = transformers.StaticCache(config=model.config, max_cache_len=CAPACITY)
    positions = torch.arange(tokens.shape[1], device=device.torch).expand_as(tokens)
    columns = [[x[:, [step]] for x in (tokens, positions)] for step in range(tokens.shape[1])]

    def forward(ids, at):
        return model(ids, position_ids=at, past_key_values=cache, use_cache=True).logits

    forward(*columns[0])  # Allocates the cache.
    if compiles:
        torch.compiler.reset()
        forward = torch.compile(forward, mode="reduce-overhead", dynamic=False)

    def call():
        cache.reset()
        for inputs in columns:
            torch.compiler.cudagraph_mark_step_begin()
            logits = forward(*inputs)
        return [logits]

    return Built(call, steps=len(columns))


def builders(name, runner, batches, device, scratch):
    """As in speed.py. Weights that 4 bits hold exactly would not be exact in 8."""
    weights = runner.partition("-")[2] or "bfloat16"
    model = llama(device, weights, layers=30)

    def build(batch):
        torch.manual_seed(batch)
        tokens = torch.randint(model.config.vocab_size, (batch, 4 if device.is_emulated else 64))
        if runner.startswith("aotc"):
            built = with_aotc(model.cpu(), weights, tokens, device)
        else:
            built = with_transformers(model, tokens, device, compiles=runner == "compile")
        exact = model.to(device.torch)(tokens.to(device.torch), logits_to_keep=1).logits
        built.exact = [exact[:, 0] if built.entry == "step" else exact]
        return built

    return {batch: functools.partial(build, batch) for batch in batches}
