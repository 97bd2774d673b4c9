"""Latent attention, which caches what its keys and values are projected from.

transformers gives such a layer a method `expand_kv(latent, shared)`. A head's key is a projection
of the latent and then the shared part, and its value is another projection. Here the first is moved
to the query and the second to the result. That leaves ordinary attention over a single head, whose
keys are `[latent, shared]` and whose values are the latent.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

_METHOD = "expand_kv"

Attend = Callable[[Tensor, float | None], Tensor]


class _Absorbed:
    """Stands in for a layer's method, if that turns out to be what the above describes."""

    def __init__(self, expand: Callable[..., tuple[Tensor, Tensor]]) -> None:
        self.expand = expand
        self.key: Tensor | None = None
        self.rank = 0

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if kwargs or not self._suits(args):
            return self.expand(*args, **kwargs)
        self.key, self.rank = torch.cat(args, -1), args[0].shape[3]
        return self.key, self.key[..., : self.rank]

    def _suits(self, args: tuple[Any, ...]) -> bool:
        return len(args) == 2 and all(
            isinstance(x, Tensor) and x.dim() == 4 and x.shape[1] == 1 for x in args
        )

    def attend(self, query: Tensor, scale: float | None, attend: Attend) -> Tensor:
        assert self.key is not None
        shared = self.key.shape[3] - self.rank
        own = query.shape[3] - shared
        # The expansion of the identity follows from the weights alone, so it is prepared with them.
        identity = torch.eye(self.rank, dtype=query.dtype)[None, None]
        to_key, to_value = self.expand(identity, identity.new_zeros(1, 1, self.rank, shared))
        absorbed = query[0, ..., :own] @ to_key[0, ..., :own].mT
        scale = 1 / math.sqrt(query.shape[3]) if scale is None else scale
        latent = attend(torch.cat([absorbed[None], query[..., own:]], -1), scale)
        return (latent[0].transpose(0, 1) @ to_value[0]).transpose(0, 1)[None]


def attend(module: Any, query: Tensor, scale: float | None, inner: Attend) -> Tensor:
    """Calls `inner` with the query and the scale that suit the keys which `module` has made."""
    stand_in = vars(module).get(_METHOD)
    if isinstance(stand_in, _Absorbed) and stand_in.key is not None:
        return stand_in.attend(query, scale, inner)
    return inner(query, scale)


@contextlib.contextmanager
def absorbed(model: Any) -> Iterator[None]:
    """Meanwhile the model's latent layers give their attention the latent."""
    layers = [x for x in model.modules() if hasattr(x, _METHOD) and _METHOD not in vars(x)]
    try:
        for layer in layers:
            vars(layer)[_METHOD] = _Absorbed(getattr(layer, _METHOD))
        yield
    finally:
        for layer in layers:
            vars(layer).pop(_METHOD, None)
