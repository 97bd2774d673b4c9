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
# What models pass to every attention function, and causal attention can ignore.
_HARMLESS_TENSORS = {"cache_position", "position_ids"}
_FEATURES = {"softcap": "caps its scores", "s_aux": "has attention sinks"}


class Handler(Protocol):
    def mask(self, allows: Callable[..., Tensor]) -> Any: ...

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Any, options: dict[str, Any]
    ) -> Tensor:
        """Takes `[1, heads, tokens, depth]`, and gives `[1, tokens, heads, depth]`."""


@dataclass(frozen=True)
class _Window:
    """Stands for a causal mask, in which a query sees so many keys, or all for 0."""

    size: int


@dataclass
class Survey:
    """Notes each layer, and refuses what paged attention cannot compute within the capacity."""

    capacity: int
    layers: list[Layer] = field(default_factory=list)

    def mask(self, allows: Callable[..., Tensor]) -> _Window | None:
        keys = torch.arange(self.capacity)
        queries = torch.linspace(0, self.capacity - 1, 61).round().long()[:, None]
        zero = torch.tensor(0)
        seen = allows(zero, zero, queries, keys)
        size = int(seen[-1].sum())
        if not torch.equal(seen, (keys <= queries) & (keys > queries - size)):
            return _Window(-1)  # Only an error if a layer uses it.
        return _Window(size if size < self.capacity else 0)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Any, options: dict[str, Any]
    ) -> Tensor:
        for name, given in options.items():
            if name in _FEATURES and given is not None:
                raise Error(f"its attention {_FEATURES[name]}")
            if isinstance(given, Tensor) and name not in _HARMLESS_TENSORS:
                raise Error(f"its attention takes a further tensor, {name}")
        if not isinstance(mask, _Window):
            raise Error("it makes an attention mask or bias of its own")
        if mask.size < 0:
            raise Error(f"within {self.capacity} tokens, its mask is neither causal nor a window")
        if not (query.shape[0] == 1 and query.shape[2] == key.shape[2]):
            raise Error("its attention does not have one key for each token")
        self.layers.append(Layer.of(key, value, mask.size))
        return query.new_zeros(1, query.shape[2], query.shape[1], value.shape[3])


@dataclass
class Step:
    """Attends over the cache, each call as the next of its layers."""

    batch: Batch
    calls: int = 0

    def mask(self, allows: Callable[..., Tensor]) -> None:
        return None

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Any, options: dict[str, Any]
    ) -> Tensor:
        layer, self.calls = self.calls, self.calls + 1
        query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
        self.batch.write(layer, key, value)
        return self.batch.attend(layer, query, options.get("scaling"))[None]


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
    configs = {id(m.config): m.config for m in model.modules() if _has_config(m)}.values()
    before = [config._attn_implementation for config in configs]
    token = _handler.set(handler)
    try:
        for config in configs:
            config._attn_implementation = _IMPLEMENTATION
        with latents.absorbed(model):
            yield
    finally:
        _handler.reset(token)
        for config, implementation in zip(configs, before, strict=True):
            config._attn_implementation = implementation


def _has_config(module: Any) -> bool:
    return isinstance(getattr(module, "config", None), transformers.PreTrainedConfig)
