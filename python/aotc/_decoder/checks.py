"""Finds a plan by which a model gives its own logits, in eager and before any export."""

import functools
import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from aotc._decoder import rotary, time_steps
from aotc._decoder.attention import implemented_by
from aotc._decoder.cache import PagedCache
from aotc._decoder.calls import cache_arguments, takes
from aotc._decoder.modules import Paged
from aotc._decoder.plans import OneByOne, Plan, Together
from aotc._error import Error

_BLOCK_SIZE = 4
_BLOCKS = 3  # For each of two requests.
_LEAST_REACH = 2048
# The names of settings at which a model may change its ways.
_THRESHOLD = re.compile("window|chunk|local|position|floor|extent|topk|budget|_len")
_LIMITS = "max_position_embeddings", "max_target_positions", "max_seq_len"


def most_positions(model: Any) -> int | None:
    config = model.config.get_text_config()
    limits = (getattr(config, name, None) for name in _LIMITS)
    limit = next((x for x in limits if isinstance(x, int) and x > 0), None)
    return limit and limit - _first_position(model)


def _first_position(model: Any) -> int:
    """A table of positions that has a row for padding starts after that row."""
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Embedding) and name.endswith("position_embeddings"):
            return 0 if module.padding_idx is None else int(module.padding_idx) + 1
    return 0


def plan_for(model: Any, capacity: int) -> Plan:
    """Raises Error, with a clause that says what stands in the way."""
    if model.config.is_encoder_decoder:
        raise Error("it has an encoder")
    together = functools.partial(Together, model, capacity, first_position=_first_position(model))
    attempts: list[Callable[[], Plan]] = [
        together,
        functools.partial(together, passes_cache=False),
        functools.partial(OneByOne, model, capacity),
    ]
    trial = _Trial(model, capacity)
    causes = []
    for attempt in attempts:
        try:
            trial.check(plan := attempt())
        except Exception as error:
            causes.append(cause_of(error))
            continue
        if isinstance(plan, OneByOne):
            warnings.warn(
                f"{type(model).__name__} will take one token at a time, each at the cost of a full "
                f"cache, because {causes[0]}",
                stacklevel=1,
            )
        if plan.recomputes:
            rotary.warn_of_stale_keys(model, capacity)
        return plan
    raise Error("; and taking one token at a time, ".join(dict.fromkeys([causes[0], causes[-1]])))


def cause_of(error: Exception) -> str:
    if isinstance(error, GuardOnDataDependentSymNode):
        frames = [x for x in traceback.extract_tb(error.__traceback__) if "modeling_" in x.filename]
        place = f", at `{frames[-1].line}`" if frames else ""
        return f"its code depends on the values of tensors, which export cannot know{place}"
    return str(error) if isinstance(error, Error) else f"it raised {type(error).__name__}: {error}"


class _Stretched(transformers.DynamicCache):
    """Notes the keys and values of one pass, and can then pose as a far longer cache."""

    def __init__(self, config: Any) -> None:
        super().__init__(config=config)
        self.noted: dict[int, tuple[Tensor, Tensor]] = {}
        self.length = 0
        self.stretch: Callable[[Tensor], Tensor] | None = None

    def update(self, key: Tensor, value: Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        if self.stretch is None:
            self.noted[layer_idx] = key, value
            return key, value
        pairs = zip(self.noted[layer_idx], (key, value), strict=True)
        first = self._first_kept(layer_idx)
        return tuple(torch.cat([self.stretch(old)[:, :, first:], new], 2) for old, new in pairs)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        first = self._first_kept(layer_idx)
        return self.length + query_length - first, first

    def _first_kept(self, layer_idx: int) -> int:
        """A model may leave its window to the cache, and not state it in a mask."""
        if layer_idx >= len(self.layers) or not self.is_sliding[layer_idx]:
            return 0
        return max(self.length - int(self.layers[layer_idx].sliding_window) + 1, 0)


class _Trial:
    """Two requests take two uneven steps together. That goes wrong if tokens reach each other by a
    way that the plan does not know, or if they take their positions from elsewhere.

    Then each takes a token far past every threshold. Both the plan and the model find the cache
    filled with what those steps left, so that this costs no more passes over the weights."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.model = model
        self.capacity = capacity
        self.count = min(_BLOCKS * _BLOCK_SIZE, rotary.threshold_of(model, capacity))
        settings = list(_numbers_in(model.config.to_dict()))
        special = [n for name, n in settings if re.search("_(id|index)$", name)]
        if not hasattr(table := model.get_input_embeddings(), "weight"):
            raise Error("it does not take one token at each position")
        ids = torch.arange(table.weight.shape[0])
        ids = ids[~torch.isin(ids, torch.tensor(special))] if len(ids) > len(special) else ids
        generator = torch.Generator().manual_seed(0)
        self.ids = ids[torch.randint(len(ids), (2, self.count + 1), generator=generator)]
        thresholds = [n for name, n in settings if _THRESHOLD.search(name) and n < capacity]
        self.far = min(max([_LEAST_REACH, *(2 * n + 1 for n in thresholds)]), capacity) - 1

    def check(self, plan: Plan) -> None:
        history = _Stretched(self.model.config)
        expected = self._own_logits(self.ids[:, :-1], history)
        blocks = torch.arange(2 * _BLOCKS).view(2, -1) // (1 if plan.layers else _BLOCKS)
        cache = PagedCache(plan.layers, int(blocks.max()) + 1, _BLOCK_SIZE, bool(plan.states))
        decoder = Paged(plan, cache, self.capacity, all_logits=True)

        def step(table: Tensor, spans: list[range], ids: list[Tensor]) -> Tensor:
            positions = [torch.tensor(span) for span in spans]
            slots = [
                row[x // _BLOCK_SIZE] * _BLOCK_SIZE + x % _BLOCK_SIZE
                for row, x in zip(table, positions, strict=True)
            ]
            lengths = torch.tensor([span.stop for span in spans])
            starts = torch.tensor([0, *map(len, spans)]).cumsum(0)
            tokens = torch.cat(ids), torch.cat(positions), torch.cat(slots)
            logits: Tensor = decoder(*tokens, table, lengths, starts)["logits"]
            return logits

        cuts = self.count * 2 // 3, max(self.count // 3, 1)
        for spans in [range(x) for x in cuts], [range(x, self.count) for x in cuts]:
            logits = step(blocks, spans, [self.ids[i, x] for i, x in enumerate(spans)])
            if not self._agree(logits, torch.cat([expected[i, x] for i, x in enumerate(spans)])):
                raise Error("a cache and positions are not enough to reproduce its logits")
        if self.far < self.count or self.count < _BLOCKS * _BLOCK_SIZE:
            return

        # The first block stands for the older half, the second for the newer, and the third for the
        # last tokens. A plan without blocks has zeros after the tokens that it was given.
        width = self.far // _BLOCK_SIZE + 1
        order = torch.arange(width) * 2 // width
        order[-1] = 2
        earlier = torch.arange(self.far)
        sources = order[earlier // _BLOCK_SIZE] * _BLOCK_SIZE + earlier % _BLOCK_SIZE
        padding = 0, 0, 0, self.far - self.count
        history.length = self.far
        history.stretch = lambda x: (
            x[:, :, sources] if plan.layers else torch.nn.functional.pad(x, padding)
        )
        with time_steps.limited(self.model):
            expected = self._own_logits(self.ids[:, -1:], history)
        with mock.patch.object(plan, "recomputes", False):
            spans = [range(self.far, self.far + 1)] * 2
            logits = step(blocks[:, order], spans, list(self.ids[:, -1:]))
        if not self._agree(logits, expected[:, 0]):
            raise Error(
                f"its logits cannot be reproduced at position {self.far}, "
                "so only a smaller capacity could work"
            )

    def _own_logits(self, ids: Tensor, cache: _Stretched) -> Tensor:
        arguments = cache_arguments(self.model, cache)
        if cache.length and takes(self.model, "position_ids"):
            position = cache.length + _first_position(self.model)
            arguments["position_ids"] = torch.full_like(ids, position)
        with implemented_by("eager", self.model):
            made = self.model(input_ids=ids, return_dict=True, **arguments)
        logits: Tensor = made.logits.float()
        return logits

    def _agree(self, logits: Tensor, expected: Tensor) -> bool:
        tolerance = 0.1 if self.model.dtype.itemsize == 2 else 1e-3
        # A model may rule tokens out, with logits that would hide all the others.
        usual = expected > torch.finfo(self.model.dtype).min
        error = (logits - expected)[usual].norm()
        return bool(usual.any() and error <= tolerance * expected[usual].norm())


def _numbers_in(settings: Any, name: str = "") -> Iterator[tuple[str, int]]:
    if isinstance(settings, dict):
        for key, x in settings.items():
            yield from _numbers_in(x, str(key))
    elif isinstance(settings, list | tuple):
        for x in settings:
            yield from _numbers_in(x, name)
    elif type(settings) is int:
        yield name, settings
