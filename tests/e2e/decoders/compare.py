"""Feeds a decoder sequences in pieces, and compares its logits with those of whole sequences."""

import contextlib
import io
import json
import warnings

import torch

import aotc
from aotc._decoder import sources
from aotc._decoder.options import Options

from .models import WORDS, small_model

CACHES = "contiguous", "paged"
CAPACITY = 128
TOLERANCE = 1e-4
PIECES = [7, 1, 30, 1, 1, 2, 21, 1, 1, 40, 1, 1, 1]
# Each step's requests, and how many tokens each takes. Request 2 gets the blocks of request 1.
STEPS = [
    {0: 7},
    {1: 5, 0: 30},
    {0: 1, 1: 1},
    {1: 9, 0: 26},
    {0: 1, 2: 1},
    {2: 3, 0: 40},
    {0: 1, 2: 1},
    {0: 1},
]


class Eager:
    """The module that would be exported, in the place of a bundle."""

    def __init__(self, model, capacity, **options):
        try:
            self.module = sources.decoder_for(model, Options(capacity=capacity, **options))
        except aotc.Error as error:
            raise aotc.Error(f"cannot be made a decoder: {error}") from error

    def file(self, name):
        return json.dumps(self.module.description())

    def run(self, entry, *inputs):
        return self.module(*inputs)


def sequences():
    """Without special tokens, and without repeats, which would tie where a model picks keys."""
    generator = torch.Generator().manual_seed(1)
    return [torch.randperm(WORDS - 8, generator=generator)[:n] + 3 for n in (sum(PIECES), 15, 5)]


def contiguous_logits(decoder):
    """Yields a sequence's number, a length, and the logits after so many of its tokens."""
    for number, pieces in (0, PIECES), (2, [1, 3, 1]):
        ids, position = sequences()[number], 0
        for count in pieces:
            inputs = ids[None, position : position + count], torch.tensor([position])
            logits = decoder.run("decode" if count == 1 else "prefill", *inputs)["logits"]
            position += count
            yield number, position, logits[0, 0]


def paged_logits(decoder):
    size = json.loads(decoder.file("decoder.json"))["block_size"]
    width = -(-CAPACITY // size)
    tables = torch.arange(2 * width).flip(0).view(width, 2).T[[0, 1, 1]].int()
    ids, lengths = sequences(), [0, 0, 0]
    for step in STEPS:
        spans = {r: torch.arange(lengths[r], lengths[r] + count) for r, count in step.items()}
        for r, count in step.items():
            lengths[r] += count
        logits = decoder.run(
            "step",
            torch.cat([ids[r][x] for r, x in spans.items()]),
            torch.cat(list(spans.values())),
            torch.cat([tables[r, x // size] * size + x % size for r, x in spans.items()]),
            tables[list(step)],
            torch.tensor([lengths[r] for r in step]).int(),
            torch.tensor([0, *step.values()]).cumsum(0).int(),
        )["logits"]
        yield from ((r, lengths[r], row) for r, row in zip(step, logits, strict=True))


def decoder_of(model, cache, eager=False, **options):
    sizes = {"blocks": 2 * CAPACITY // 16} if cache == "paged" else {}
    if eager:
        return Eager(model, CAPACITY, **sizes)
    return aotc.compile_decoder(model, capacity=CAPACITY, target="native", **sizes, **options)


def whole_logits(model):
    """Returns a function of a sequence's number and a length."""
    logits = [model(input_ids=ids[None], use_cache=False).logits[0].float() for ids in sequences()]
    if any(x.isnan().any() for x in logits):
        raise ValueError("its own logits are NaN")
    return lambda number, length: logits[number][length - 1]


def largest_error(decoder, cache, expected):
    """Relative to the largest logit. It is NaN if any is."""
    errors = []
    for number, length, logits in (paged_logits if cache == "paged" else contiguous_logits)(
        decoder
    ):
        wanted = expected(number, length)
        largest = wanted[wanted > -1e30].abs().max()
        errors.append(torch.where(logits == wanted, 0, logits - wanted).abs().max() / largest)
    return float(torch.stack(errors).max())


@torch.no_grad()
def verdict(name, caches, eager=False):
    """Returns right, refused, wrong or unmade, and the details."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            model = small_model(name)
        except Exception as error:
            return "unmade", _summary(error)
        errors, expected = [], None
        for cache in caches:
            try:
                # A failed export prints its whole graph.
                with contextlib.redirect_stderr(io.StringIO()):
                    decoder = decoder_of(model, cache, eager)
            except aotc.Error as error:
                return "refused", _summary(error).rpartition("cannot be made a decoder: ")[2]
            try:
                expected = expected or whole_logits(model)
            except Exception as error:
                return "unmade", _summary(error)
            try:
                errors.append(largest_error(decoder, cache, expected))
            except Exception as error:
                return "wrong", f"{cache}: {_summary(error)}"
            if not errors[-1] <= TOLERANCE:
                return "wrong", f"{cache}: the largest error is {errors[-1]:.1e}"
    slow = [str(x.message).partition("because ")[2] for x in notes if "at a time" in str(x.message)]
    how = f"; one token at a time, because {slow[0][:150]}" if slow else ""
    return "right", f"the largest error is {max(errors):.1e}{how}"


def _summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).partition('  help:')[0].split())}"[:400]
