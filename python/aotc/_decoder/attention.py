"""Takes over a transformers model's attention, through its attention and mask interfaces."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
import transformers
from torch import Tensor

from aotc._decoder import latents
from aotc._decoder.cache import Batch, Layer
from aotc._error import Error

_IMPLEMENTATION = "aotc"
# The sinks, and what models pass to every attention function but causal attention can ignore.
_KNOWN_TENSORS = {"s_aux", "cache_position", "logits_to_keep", "position_ids"}


class Handler(Protocol):
    def mask(self, allows: Callable[..., Tensor]) -> Any: ...

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Any, options: dict[str, Any]
    ) -> Tensor:
        """Takes `[1, heads, tokens, depth]`, and gives `[1, tokens, heads, depth]`."""


@dataclass(frozen=True)
class _Causal:
    """Stands for a causal mask, with a window or a chunk of so many keys unless that is 0."""

    window: int = 0
    chunk: int = 0


class _OtherMask:
    """Only an error if a layer uses it."""


@dataclass
class Survey:
    """Notes each layer, and refuses what paged attention cannot compute within the capacity.

    Calls that are given the very same keys and values share a layer of the cache."""

    capacity: int
    layers: list[Layer] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)  # The layer of each.
    _given: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def mask(self, allows: Callable[..., Tensor]) -> _Causal | _OtherMask:
        keys, zero = torch.arange(self.capacity), torch.tensor(0)
        size = int(allows(zero, zero, keys, zero).sum())
        edges = (size + torch.arange(-1, 2)).clamp(0, self.capacity - 1)
        queries = torch.cat([torch.linspace(0, self.capacity - 1, 61).long(), edges])[:, None]
        seen = allows(zero, zero, queries, keys)
        if torch.equal(seen, (keys <= queries) & (keys > queries - size)):
            return _Causal(window=size if size < self.capacity else 0)
        if size and torch.equal(seen, (keys <= queries) & (keys >= queries - queries % size)):
            return _Causal(chunk=size)
        return _OtherMask()

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Any, options: dict[str, Any]
    ) -> Tensor:
        for name, given in options.items():
            if isinstance(given, Tensor) and name not in _KNOWN_TENSORS:
                raise Error(f"its attention takes a further tensor, {name}")
        if isinstance(mask, _OtherMask):
            raise Error(f"within {self.capacity} tokens, its mask is neither causal nor a window")
        if not isinstance(mask, _Causal):
            raise Error("it makes an attention mask or bias of its own")
        if not (query.shape[0] == 1 and query.shape[2] == key.shape[2]):
            raise Error("its attention does not have one key for each token")
        self.calls.append(self._layer_for(key, value, mask))
        return query.new_zeros(1, query.shape[2], query.shape[1], value.shape[3])

    def _layer_for(self, key: Tensor, value: Tensor, mask: _Causal) -> int:
        layer = Layer.of(key, value, mask.window, mask.chunk)
        for i, (keys, values) in enumerate(self._given):
            if keys is key and values is value and self.layers[i] == layer:
                return i
        self.layers.append(layer)
        self._given.append((key, value))
        return len(self.layers) - 1


@dataclass
class Step:
    """Attends over the cache, each call in the next of the layers that a Survey has noted."""

    batch: Batch
    calls: Iterator[int]
    _written: set[int] = field(default_factory=set)

    def mask(self, allows: Callable[..., Tensor]) -> None:
        return None

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Any, options: dict[str, Any]
    ) -> Tensor:
        layer = next(self.calls)
        query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
        if layer not in self._written:
            self._written.add(layer)
            self.batch.write(layer, key, value)
        scale, softcap = options.get("scaling"), float(options.get("softcap") or 0)
        sinks = options.get("s_aux")
        return self.batch.attend(layer, query, scale, softcap=softcap, sinks=sinks)[None]


_handler: contextvars.ContextVar[Handler] = contextvars.ContextVar("handler")


def _mask(*, mask_function: Callable[..., Tensor], **_: Any) -> Any:
    return _handler.get().mask(mask_function)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    def inner(query: Tensor, scale: float | None) -> Tensor:
        given = options | {"scaling": scale}
        return _handler.get().attend(query, key, value, attention_mask, given)

    return latents.attend(module, query, options.get("scaling"), inner), None


transformers.AttentionMaskInterface.register(_IMPLEMENTATION, _mask)
transformers.AttentionInterface.register(_IMPLEMENTATION, _attend)


@contextlib.contextmanager
def handled_by(handler: Handler, model: Any) -> Iterator[None]:
    """Sends the model's attention to `handler` meanwhile."""
    token = _handler.set(handler)
    try:
        with implemented_by(_IMPLEMENTATION, model), latents.absorbed(model):
            yield
    finally:
        _handler.reset(token)


@contextlib.contextmanager
def implemented_by(name: str, model: Any) -> Iterator[None]:
    """Selects an implementation of attention meanwhile. Only "eager" has every feature."""
    configs = {id(m.config): m.config for m in model.modules() if _has_config(m)}.values()
    before = [config._attn_implementation for config in configs]
    try:
        for config in configs:
            config._attn_implementation = name
        yield
    finally:
        for config, implementation in zip(configs, before, strict=True):
            config._attn_implementation = implementation


def _has_config(module: Any) -> bool:
    return isinstance(getattr(module, "config", None), transformers.PreTrainedConfig)
