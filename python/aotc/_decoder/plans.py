"""The two ways to have a model compute one step."""

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol
from unittest import mock

import torch
import transformers
from torch import Tensor
from transformers import cache_utils

from aotc._decoder import recurrent, rotary, time_steps
from aotc._decoder.attention import Step, Survey, handled_by, implemented_by
from aotc._decoder.cache import Batch, Layer
from aotc._decoder.calls import cache_arguments, takes
from aotc._decoder.recurrent import Requests, State
from aotc._error import Error

# A layer of the second type keeps every key, and the model's mask still gives it its window.
_UNBOUNDED = {
    "chunked_attention": "full_attention",
    "compressed_sparse_attention": "indexed_attention",
    "heavily_compressed_attention": "indexed_attention",
    "hybrid_sliding": "hybrid",
    "sliding_attention": "full_attention",
}


class Plan(Protocol):
    model: Any
    layers: list[Layer]
    states: list[State]
    can_go_back: bool  # Whether a sequence may return to a position other than 0.
    recomputes: bool  # Whether a step may go through a request's earlier tokens again.

    def logits(self, batch: Batch, ids: Tensor, last: Tensor | None) -> Tensor:
        """Takes `[1, tokens]`, and gives `[1, rows, vocabulary]` for all tokens or for `last`."""


def _has_interface(model: Any) -> bool:
    return bool(model.is_backend_compatible() or model._can_set_attn_implementation())


class _Transparent(transformers.DynamicCache):
    """Leaves keys and values to the attention interface.

    Where a model adds its length to `arange(tokens)`, the sum is each token's position."""

    offsets: Tensor | int = 0
    mask_width: int | None = None

    def update(self, key: Tensor, value: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return key, value

    def get_seq_length(self, layer_idx: int = 0) -> Tensor | int:
        return self.offsets

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self.mask_width or query_length, 0


class Together:
    """All tokens of a step go through the model as one sequence. Its attention is replaced by paged
    attention, and each of its modules that has state is run in a loop."""

    def __init__(
        self, model: Any, capacity: int, passes_cache: bool = True, first_position: int = 0
    ) -> None:
        self.model = model
        self.first_position = first_position
        self.cache = _Transparent(config=model.config) if passes_cache else None
        kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or [])
        if sparse := sorted(x for x in kinds if _UNBOUNDED.get(x, x) == "indexed_attention"):
            raise Error(f"it has {' and '.join(sparse)} layers")
        if not _has_interface(model) and not (self.cache is not None and all(self.cache.is_linear)):
            raise Error("it does not use the attention interface of transformers")
        self.rope = rotary.LongRope(model, capacity)
        self.mixers: list[recurrent.Mixer] = []
        survey = Survey(capacity)
        with handled_by(survey, model), contextlib.ExitStack() as stack:
            if self.cache is not None:
                stack.enter_context(mock.patch.object(self.cache, "mask_width", capacity))
                self.mixers = stack.enter_context(recurrent.finding_mixers(model, self.cache))
            self._call(torch.zeros(1, 2, dtype=torch.int64), torch.arange(2), None)
        self.layers, self.calls = survey.layers, survey.calls
        self.can_go_back = not self.mixers
        self.recomputes = bool(self.rope.states)
        self.states = [x for mixer in self.mixers for x in mixer.states.values()]
        self.states += self.rope.states
        if not self.layers and not self.mixers:
            raise Error("it has neither attention nor state that transformers' interfaces show")

    def logits(self, batch: Batch, ids: Tensor, last: Tensor | None) -> Tensor:
        if self.recomputes:
            batch, ids, places = self.rope.restarted(batch, ids)
            last = places if last is None else places[last]
        with contextlib.ExitStack() as stack:
            stack.enter_context(handled_by(Step(batch, iter(self.calls)), self.model))
            stack.enter_context(rotary.fixed_frequencies(self.model))
            stack.enter_context(time_steps.limited(self.model))
            if self.mixers or self.rope.tables:
                requests = Requests(batch)
                stack.enter_context(self.rope.looked_up(requests))
                stack.enter_context(recurrent.looped(self.mixers, requests))
            return self._call(ids, batch.positions, last)

    def _call(self, ids: Tensor, positions: Tensor, last: Tensor | None) -> Tensor:
        tokens = torch.arange(ids.shape[1])
        numbers = positions + self.first_position if self.first_position else positions
        arguments = {"position_ids": numbers[None], "use_cache": False}
        if self.cache is not None:
            self.cache.offsets = positions - tokens
            arguments |= cache_arguments(self.model, self.cache)
            if not takes(self.model, "position_ids") and not any(self.cache.is_linear):
                # Or the model makes one, as long as the cache says that it is.
                arguments["attention_mask"] = torch.ones_like(ids)
        if selects := takes(self.model, "logits_to_keep"):
            # Given a number, a model may leave earlier tokens out of its last layers.
            arguments["logits_to_keep"] = tokens if last is None else last
        logits: Tensor = self.model.forward(input_ids=ids, return_dict=True, **arguments).logits
        return logits if selects or last is None else logits[:, last]


class _OneToken(torch.overrides.TorchFunctionMode):
    """`arange(length, length + 1)` would have a size that depends on data."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.arange and [isinstance(x, Tensor) for x in args] == [True, True]:
            return torch.arange(1, **kwargs) + args[0]
        return function(*args, **kwargs)


class _Static(transformers.Cache):
    def get_seq_length(self, layer_idx: int = 0) -> Any:
        # A copy, since the layer's own grows in place while the model may still hold it.
        return super().get_seq_length(layer_idx) + 0


class OneByOne:
    """The whole model takes one token at a time, with its own attention over a static cache of
    transformers. All of that cache is the request's state. This is slow, but needs no interface."""

    can_go_back = False
    recomputes = False

    def __init__(self, model: Any, capacity: int) -> None:
        if (threshold := rotary.threshold_of(model, capacity)) < capacity:
            raise Error(f"its rotary frequencies change past a capacity of {threshold} tokens")
        self.model = model
        self.capacity = capacity
        self.layers: list[Layer] = []
        config = model.config.get_text_config(decoder=True)
        classes = cache_utils.STATIC_LAYER_TYPE_MAPPING
        self.cache = _Static(
            layers=[
                classes[_UNBOUNDED.get(kind, kind)](max_cache_len=capacity, **options)
                for kind, options in zip(
                    *cache_utils.get_layer_types_and_kwargs(config), strict=True
                )
            ]
        )
        logits = self._call(torch.zeros(1, 1, dtype=torch.int64), torch.tensor(0), self.cache)
        held = recurrent.tensors_in(self.cache)
        if not held:
            raise Error("it keeps nothing in a Cache of transformers")
        self.paths = list(held)
        self.states = [State.of(f"state_{i}", x) for i, x in enumerate(held.values())]
        self.states.append(State.of("logits", logits))

    def logits(self, batch: Batch, ids: Tensor, last: Tensor | None) -> Tensor:
        def body(position: Tensor, states: Any, own: Any) -> tuple[list[Tensor], list[Tensor]]:
            held = dict(zip(self.paths, states[:-1], strict=True))
            cache = recurrent.holding(self.cache, held, position)
            logits = self._call(own[0][None], position, cache)
            new = recurrent.tensors_in(cache)
            return [*(new[x] for x in self.paths), logits], [logits[0]] if last is None else []

        states, results = Requests(batch).scan(body, self.model, self.states, [ids.T])
        return (results[0] if last is None else states[-1])[None]

    def _call(self, ids: Tensor, position: Tensor, cache: Any) -> Tensor:
        arguments = cache_arguments(self.model, cache)
        if takes(self.model, "position_ids"):
            arguments["position_ids"] = position.view(1, 1)
        if not _has_interface(self.model):
            # Or the model may make one, whose size would depend on data.
            arguments["attention_mask"] = torch.ones(1, self.capacity, dtype=torch.int64)
        model = self.model
        with (
            implemented_by("eager", model),
            rotary.fixed_frequencies(model),
            time_steps.limited(model),
            _OneToken(),
        ):
            logits: Tensor = model.forward(input_ids=ids, return_dict=True, **arguments).logits
        return logits[:, 0].float()
