"""Keeps converted weights in temporary files, so that a build needs memory only for the checkpoint.

transformers maps a checkpoint, and copies whatever it widens or joins. Here each such copy moves to
a mapped file, whose pages are let go after each use.
"""

import contextlib
import ctypes
import io
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_COPIES = {
    torch.ops.aten._to_copy.default,
    torch.ops.aten.cat.default,
    torch.ops.aten.clone.default,
    torch.ops.aten.stack.default,
}
_LEAST_BYTES = 1 << 16
_PIECE = 1 << 20

_libc = ctypes.CDLL(None)
_madvise = _libc.madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class _Spilling(TorchDispatchMode):
    def __init__(self, directory: Path) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.directory = directory

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten._to_copy.default and _suits(args[0]):
            keeps_order = kwargs.get("memory_format") in (None, torch.preserve_format)
            if keeps_order and str(kwargs.get("device") or "cpu") == "cpu":
                pieces = (func(x, **kwargs) for x in args[0].view(-1).split(_PIECE))
                return self._stored(pieces, args[0].shape)
        result = func(*args, **kwargs)
        return (
            self._stored([result], result.shape) if func in _COPIES and _suits(result) else result
        )

    def _stored(self, pieces: Iterable[Tensor], shape: torch.Size) -> Tensor:
        # The mapping outlasts the file's name.
        with tempfile.NamedTemporaryFile(dir=self.directory) as file:
            for piece in pieces:
                file.write(piece.detach().view(-1).view(torch.uint8).numpy().data)
            file.flush()
            flat = torch.from_file(file.name, shared=True, size=shape.numel(), dtype=piece.dtype)
        _trim_heap()
        return flat.new_empty(0).set_(flat.untyped_storage(), 0, shape)


def _trim_heap() -> None:
    """glibc would keep the passing copies, since small objects come to lie between them."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def _suits(x: Tensor) -> bool:
    is_plain = type(x) is Tensor and x.is_cpu and x.layout == torch.strided
    return is_plain and x.is_contiguous() and x.nbytes >= _LEAST_BYTES


@contextlib.contextmanager
def copies_in(directory: Path) -> Iterator[None]:
    """Meanwhile, large copies of tensors lie in files there."""
    # Otherwise transformers converts on other threads, which a mode does not reach.
    with mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"), _Spilling(directory):
        yield


def _files_of(module: torch.nn.Module, recurse: bool) -> list[torch.UntypedStorage]:
    tensors = (*module.parameters(recurse), *module.buffers(recurse=recurse))
    storages = [x.untyped_storage() for x in tensors if type(x) in (Tensor, torch.nn.Parameter)]
    # Only a shared mapping has a name, and it loses nothing with its pages.
    return [x for x in storages if x.filename is not None]


def _release(storages: Iterable[torch.UntypedStorage]) -> None:
    for storage in storages:
        _madvise(storage.data_ptr(), storage.nbytes(), mmap.MADV_DONTNEED)


@contextlib.contextmanager
def released_after_calls(model: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if own := _files_of(module, recurse=False):
                hooks.enter_context(module.register_forward_hook(lambda *_, own=own: _release(own)))
        yield


class Archive(io.BufferedWriter):
    """A file in which to save the model's weights, which are released as they are written."""

    def __init__(self, path: Path, model: torch.nn.Module) -> None:
        super().__init__(io.FileIO(path, "w"))
        self._storages = _files_of(model, recurse=True)

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        if count >= _PIECE:
            _release(self._storages)
            _trim_heap()
        return count
