"""The limits of a Mamba-2 layer's time steps, which are the results of its `softplus`.

transformers applies a layer's `time_step_limit` when it takes several tokens, but not when it takes
one. Here it always takes one, and should give what a call on the whole sequence does.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from aotc._decoder.calls import replacing

_NONE = 0, math.inf


class _Limited(torch.overrides.TorchFunctionMode):
    """Stands in for a layer's `forward`."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.forward = layer.forward
        self.limits = layer.time_step_limit

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self:
            return self.forward(*args, **kwargs)

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        return result.clamp(*self.limits) if function is torch.nn.functional.softplus else result


@contextlib.contextmanager
def limited(model: Any) -> Iterator[None]:
    """Meanwhile the limits also hold for single tokens."""
    with contextlib.ExitStack() as stack:
        for layer in model.modules():
            if tuple(getattr(layer, "time_step_limit", None) or _NONE) != _NONE:
                stack.enter_context(replacing(layer, _Limited(layer)))
        yield
