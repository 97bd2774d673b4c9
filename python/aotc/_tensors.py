"""Turns a caller's tensors and arrays into what the native half reads, and back."""

import sys
from collections.abc import Iterator
from typing import Any

from aotc import _devices
from aotc._error import Error


def expose(
    values: list[Any], role: str, names: list[str], stream: int = _devices.DEFAULT_STREAM
) -> Any:
    """Replaces tensors with views that the native half reads, on a GPU in the order of `stream`.

    Returns the torch module if the results should be torch's, or else None.
    """
    torch = sys.modules.get("torch")
    has_torch = has_array = False
    for i, value in enumerate(values):
        if torch is not None and isinstance(value, torch.Tensor):
            has_torch = True
            try:
                values[i] = torch._C._to_dlpack(value.resolve_neg() if value.is_neg() else value)
            except (RuntimeError, BufferError) as error:
                message = f"{role} '{names[i]}' is not a dense tensor with data: {error}"
                raise Error(message) from None
        elif hasattr(value, "__dlpack__"):
            has_array = True
            if hasattr(value, "__array_struct__"):
                continue
            if _devices.is_on_gpu(value):
                values[i] = value.__dlpack__(stream=stream)
            else:
                import numpy

                values[i] = numpy.from_dlpack(value)
    return None if has_array and not has_torch else torch


def unwrapped(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the plain tensors within a tensor subclass, each by its path; or else the value."""
    if not hasattr(value, "__tensor_flatten__"):
        yield name, value
        return
    for attribute in value.__tensor_flatten__()[0]:
        yield from unwrapped(f"{name}.{attribute}", getattr(value, attribute))


def require_writable(value: Any, name: str) -> None:
    """A lazily conjugated or negated tensor is passed as a copy, which would take the writes."""
    if hasattr(value, "is_conj") and (value.is_conj() or value.is_neg()):
        raise Error(f"the model writes to input '{name}', which is a conjugated or negated view")


def as_real(value: Any) -> Any:
    """Views a complex tensor or array as real numbers, with a last dimension of 2.

    Anything else is returned as it is.
    """
    dtype = getattr(value, "dtype", None)
    if getattr(dtype, "is_complex", False):
        import torch

        return torch.view_as_real(value.detach().resolve_conj())
    if getattr(dtype, "kind", "") == "c":
        return value[..., None].view(value.real.dtype)
    return value


def as_pairs(value: Any, name: str) -> Any:
    """As `as_real`, for an input that must be complex."""
    pairs = as_real(value)
    if pairs is value:
        dtype = getattr(value, "dtype", type(value).__name__)
        raise Error(f"input '{name}': expected a complex tensor, got {dtype}")
    return pairs


def as_complex(pairs: Any, torch: Any) -> Any:
    """The reverse, for a torch tensor or, if `torch` is None, an array."""
    if torch is not None:
        return torch.view_as_complex(pairs)
    if pairs.itemsize == 2:
        raise Error("an output is complex32, which NumPy does not have; use torch tensors")
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]
