"""How a model is called, and how its parts are stood in for."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch

from aotc._error import Error


def takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def cache_arguments(model: Any, cache: Any) -> dict[str, Any]:
    for name in "cache", "past_key_values", "cache_params":
        if takes(model, name):
            return {name: cache, "use_cache": True}
    raise Error("it does not take a Cache of transformers")


def replacing(module: torch.nn.Module, forward: Callable[..., Any]) -> AbstractContextManager[Any]:
    """A context in which calling the module calls `forward`."""
    return mock.patch.object(module, "forward", forward)
