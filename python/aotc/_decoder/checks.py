"""Finds out whether a model can run on a paged cache, and with which layers."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from aotc._decoder.attention import Survey, handled_by
from aotc._decoder.cache import Layer, PagedCache
from aotc._decoder.modules import Paged
from aotc._error import Error

_ATTENTION_LAYERS = {"attention", "chunked_attention", "full_attention", "sliding_attention"}


def survey(model: Any, capacity: int) -> list[Layer]:
    """Raises Error, with a clause that says what stands in the way."""
    if model.config.is_encoder_decoder:
        raise Error("it has an encoder")
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or []
    if others := sorted(set(kinds) - _ATTENTION_LAYERS):
        raise Error(f"it has {' and '.join(others)} layers")
    found = Survey(capacity)
    if model.is_backend_compatible() or model._can_set_attn_implementation():
        with handled_by(found, model):
            model(input_ids=torch.zeros(1, 2, dtype=torch.int64), use_cache=False)
    if not found.layers:
        raise Error("it does not use the attention interface of transformers")
    _compare(model, found.layers)
    return found.layers


def _compare(model: Any, layers: list[Layer]) -> None:
    """Two requests take two steps together. That goes wrong if tokens reach each other by any way
    but attention, or if the model does not take their positions from `position_ids`."""
    vocabulary = model.get_input_embeddings().weight.shape[0]
    ids = torch.randint(vocabulary, (2, 6), generator=torch.Generator().manual_seed(0))
    expected = model(input_ids=ids, use_cache=False).logits.float()
    paged = Paged(model, PagedCache(layers, blocks=2, block_size=6), capacity=6, all_logits=True)
    tolerance = 0.1 if model.dtype.itemsize == 2 else 1e-3
    for begin, end in (0, 4), (4, 6):
        positions = torch.arange(begin, end)
        logits = paged(
            ids[:, begin:end].flatten(),
            positions.repeat(2),
            torch.cat([positions, positions + 6]),
            torch.tensor([[0], [1]]),
            torch.tensor([end, end]),
            torch.arange(3) * (end - begin),
        )["logits"]
        wanted = expected[:, begin:end].flatten(0, 1)
        finite = wanted.isfinite()
        if not (logits - wanted)[finite].norm() <= tolerance * wanted[finite].norm():
            raise Error("a KV cache and position_ids are not enough to reproduce its logits")


@contextlib.contextmanager
def fixed_frequencies(model: Any, capacity: int) -> Iterator[None]:
    """Some rotary embeddings change their frequencies in long sequences, which cached keys would
    not follow. Below that length they are plain ones, and meanwhile are told so."""
    changed = []
    try:
        for module in model.modules():
            kind = getattr(module, "rope_type", None)
            kinds = set(kind.values()) if isinstance(kind, dict) else {kind}
            if not kinds & {"dynamic", "longrope"}:
                continue
            if isinstance(kind, dict):
                raise Error("its rotary frequencies change with the length of the sequence")
            limit = module.config.max_position_embeddings
            if kind == "longrope":
                limit = module.config.rope_parameters["original_max_position_embeddings"]
            if capacity > limit:
                raise Error(f"its rotary frequencies change past a capacity of {limit} tokens")
            changed.append((module, kind))
            module.inv_freq.copy_(module.original_inv_freq)
            module.rope_type = "default"
        yield
    finally:
        for module, kind in changed:
            module.rope_type = kind
