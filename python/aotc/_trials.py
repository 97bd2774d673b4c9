"""Runs a module to see what it gives, and leaves it as it was."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

_TORCHS_OWN = frozenset(vars(torch.nn.Module()))


def outcome(module: torch.nn.Module, call: Any) -> list[Any] | None:
    """The results, and then the inputs and the buffers as they end up. None if it raises."""
    args, kwargs = _cloned(call)
    with unchanged(module), torch.no_grad():
        torch.default_generator.manual_seed(0)
        try:
            result = module(*args, **kwargs)
        except Exception:
            return None
        buffers = dict(module.named_buffers(remove_duplicate=False))
        kept = [buffers[name] for name in sorted(buffers.keys() & module.state_dict().keys())]
        leaves: list[Any] = _cloned(pytree.tree_leaves((result, kept)))
    return leaves + [x for x in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)]


def are_alike(got: list[Any] | None, wanted: list[Any] | None) -> bool:
    """Whether both are results, which differ only by rounding."""
    if got is None or wanted is None:
        return False
    try:
        for pair in zip(got, wanted, strict=True):
            _compare(*pair)
    except Exception:
        return False
    return True


def _compare(got: Any, wanted: Any) -> None:
    if not isinstance(wanted, torch.Tensor) or not wanted.is_floating_point() or not wanted.numel():
        if isinstance(wanted, torch.Tensor) or got != wanted:
            torch.testing.assert_close(got, wanted)
        return
    fraction = max(1e-4, 2 * torch.finfo(wanted.dtype).eps)
    margin = fraction * float(wanted.nan_to_num(0, 0, 0).abs().max())
    torch.testing.assert_close(got, wanted, rtol=0, atol=margin, equal_nan=True)


def _cloned(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), tree)


@contextlib.contextmanager
def unchanged(module: torch.nn.Module) -> Iterator[None]:
    """Undoes what happens meanwhile to the random generator, and to all but the parameters.

    A copy of the module would not do: some cannot be copied, and a closure reaches the original.
    """
    parts = [(part, dict(vars(part))) for part in module.modules()]
    held = [x for _, own in parts for name, x in own.items() if name not in _TORCHS_OWN]
    tensors = [x for x in (*module.buffers(), *pytree.tree_leaves(held)) if torch.is_tensor(x)]
    parameters = list(module.parameters())
    memories = _memories(tensors)
    saved = [(memories[x], memories[x].clone()) for x in memories.keys() - _memories(parameters)]
    shared = {id(x): x for x in (*tensors, *parameters, *module.modules())}
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            for part, own in parts:
                vars(part).update({name: _stand_in(name, x, shared) for name, x in own.items()})
            yield
    finally:
        for part, own in parts:
            vars(part).clear()
            vars(part).update(own)
        for memory, before in saved:
            if not torch.equal(memory, before):
                memory.copy_(before)


def _memories(tensors: list[Any]) -> dict[int, torch.Tensor]:
    """The bytes of each storage."""
    plain = (x for x in tensors if type(x) in (torch.Tensor, torch.nn.Parameter))
    storages = (x.untyped_storage() for x in plain if x.layout == torch.strided and not x.is_meta)
    return {x._cdata: torch.empty(0, dtype=torch.uint8, device=x.device).set_(x) for x in storages}


def _stand_in(name: str, value: Any, copies: dict[int, Any]) -> Any:
    """A copy of an attribute, or itself if it has none, as a lock does not."""
    if name in _TORCHS_OWN:
        return value.copy() if isinstance(value, dict | set) else value
    if isinstance(value, torch.fx.Graph):  # Running never changes it.
        return value
    count = len(copies)
    try:
        return copy.deepcopy(value, copies)
    except Exception:
        while len(copies) > count:  # These are half made.
            copies.popitem()
        return value
