"""Rotary embeddings whose frequencies depend on the length of the sequence.

`dynamic` scaling changes only past the model's last position, and so never within a capacity.
`longrope` switches at a threshold, for each request by its own length. The request's earlier
tokens are then computed again, so that no result depends on how its prompt was cut up.
"""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor
from torch.utils import _pytree as pytree

from aotc._decoder.cache import Batch, ContiguousCache, Pages
from aotc._decoder.calls import cache_arguments, replacing
from aotc._decoder.recurrent import Requests, State
from aotc._error import Error


def _kinds_of(module: torch.nn.Module) -> dict[str | None, str]:
    """By the type of layer, or for all."""
    kinds = getattr(module, "rope_type", {})
    return kinds if isinstance(kinds, dict) else {None: kinds}


def threshold_of(model: Any, capacity: int) -> int:
    """The most tokens that take the short frequencies, or the capacity if that is less."""
    found = set()
    for module in model.modules():
        for layers, kind in _kinds_of(module).items():
            if kind == "longrope":
                parameters = module.config.rope_parameters
                parameters = parameters[layers] if layers else parameters
                found.add(int(parameters["original_max_position_embeddings"]))
    if len(found := {x for x in found if x < capacity}) > 1:
        raise Error(f"its rotary frequencies change at each of {sorted(found)} tokens")
    return min(found, default=capacity)


def warn_of_stale_keys(model: Any, capacity: int) -> None:
    """Unless the model's own generation drops its cache at the threshold.

    One that keeps it gives the same tokens other logits, by whether they came in the prompt. A step
    cannot tell a piece of a prompt from a generated token, and so cannot follow that."""
    threshold = threshold_of(model, capacity)
    cache = transformers.DynamicCache()
    cache.update(*[torch.zeros(1, 1, threshold, 1)] * 2, 0)
    ids = torch.zeros(1, threshold + 1, dtype=torch.int64)
    inputs = model.prepare_inputs_for_generation(ids, **cache_arguments(model, cache))
    if any(x is cache for x in inputs.values()):
        warnings.warn(
            f"when a sequence grows past {threshold} tokens, longrope changes its frequencies, and "
            f"{type(model).__name__}.generate keeps the keys of the old ones; the bundle computes "
            "them again, and so from there on matches only generate(use_cache=False)",
            stacklevel=1,
        )


@contextlib.contextmanager
def fixed_frequencies(model: Any) -> Iterator[None]:
    """Meanwhile the embeddings keep the frequencies of short sequences."""
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            kinds = _kinds_of(module)
            changing = [layers for layers, x in kinds.items() if x in ("dynamic", "longrope")]
            if not changing:
                continue
            fixed = kinds | dict.fromkeys(changing, "default")
            stack.enter_context(mock.patch.dict(vars(module), rope_type=fixed.get(None, fixed)))
            prefixes = [f"{layers}_" if layers else "" for layers in changing]
            short = {f"{x}inv_freq": getattr(module, f"{x}original_inv_freq") for x in prefixes}
            stack.enter_context(mock.patch.dict(module._buffers, short))
        yield


class LongRope:
    """Looks a model's `longrope` embeddings up in tables of what they give for short sequences, and
    then for long ones. The tables are far smaller than one sequence's keys."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.threshold = threshold_of(model, capacity)
        self.tables: dict[torch.nn.Module, dict[str | None, Any]] = {}
        lengths = [self.threshold, capacity] if self.threshold < capacity else [capacity]
        like = torch.zeros(1, dtype=model.dtype)
        for module in model.modules():
            if "longrope" not in (kinds := _kinds_of(module)).values():
                continue
            self.tables[module] = {}
            for layers in kinds:
                named = [layers] if layers else []
                parts = [module(like, torch.arange(n)[None], *named) for n in lengths]
                self.tables[module][layers] = pytree.tree_map(lambda *x: torch.cat(x, 1), *parts)
        # Keys that were cached with one set of frequencies are of no use with the other.
        self.states = [State("tokens", (self.threshold,), torch.int64)] if lengths[1:] else []

    @contextlib.contextmanager
    def looked_up(self, requests: Requests) -> Iterator[None]:
        batch = requests.batch
        is_long = (batch.seq_lens > self.threshold)[requests.owners]
        rows = torch.where(requests.is_owned, batch.positions + is_long * self.threshold, 0)

        def looking_up(tables: dict[str | None, Any]) -> Any:
            def forward(x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Any:
                return pytree.tree_map(lambda x: x.index_select(1, rows), tables[layer_type])

            return forward

        with contextlib.ExitStack() as stack:
            for module, tables in self.tables.items():
                stack.enter_context(replacing(module, looking_up(tables)))
            yield

    def restarted(self, batch: Batch, ids: Tensor) -> tuple[Batch, Tensor, Tensor]:
        """Puts the earlier tokens of each request that crosses the threshold before its new ones.

        Returns that batch, its `[1, tokens]`, and where in it each of `ids` now is."""
        old = Requests(batch)
        history = self._remember(old, ids[0])
        is_contiguous = isinstance(batch.cache, ContiguousCache)
        cached = batch.cache.length if is_contiguous else old.firsts
        crosses = (cached > self.threshold) != (batch.seq_lens > self.threshold)
        repeats = torch.where(crosses & (old.counts > 0), old.firsts, 0)
        shifts = repeats.cumsum(0)
        count = (shifts[-1] + ids.shape[1]).item()
        torch._check(count >= 1)
        if is_contiguous:
            torch._check(count <= batch.cache.block_size)

        starts = torch.cat([old.begins[:1], old.begins + old.counts + shifts])
        new = Requests(
            dataclasses.replace(batch, positions=torch.arange(count), query_start_loc=starts)
        )
        tokens, owners = torch.arange(count), new.owners
        offsets = tokens - new.begins[owners]
        is_repeated = new.is_owned & (offsets < repeats[owners])
        earlier = torch.where(is_repeated, offsets, 0)
        sources = (tokens - shifts[owners]).clamp(0, ids.shape[1] - 1)

        def merged(repeated: Tensor, given: Tensor) -> Tensor:
            return torch.where(is_repeated, repeated, given[sources])

        size, (pages,) = batch.cache.block_size, batch.pages
        slots = pages.block_table[owners, earlier // size].long() * size + earlier % size
        slots = torch.where(new.is_owned, merged(slots, pages.slot_mapping), -1)
        batch = dataclasses.replace(
            new.batch,
            positions=merged(earlier, batch.positions),
            pages=[Pages(slots, pages.block_table)],
        )
        places = torch.arange(ids.shape[1]) + shifts[old.owners]
        return batch, merged(history[owners, earlier], ids[0])[None], places

    def _remember(self, requests: Requests, ids: Tensor) -> Tensor:
        """Gives each request's first tokens, as far as it has any."""
        offsets = torch.arange(self.threshold) - requests.firsts[:, None]
        is_new = (offsets >= 0) & (offsets < requests.counts[:, None])
        new = ids[torch.where(is_new, requests.begins[:, None] + offsets, 0)]
        history = torch.where(is_new, new, requests.load(self.states[0]))
        requests.store(self.states[0], history)
        return history
