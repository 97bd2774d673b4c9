"""Tensors on a GPU: whose stream a call runs on, and whose memory its outputs are."""

import functools
import glob
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from aotc import _native
from aotc._error import Error

#: CUDA's legacy default stream, as the driver and DLPack both spell it. 0 stands for no stream.
DEFAULT_STREAM = 1
_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_MANAGED = 1, 2, 13


@dataclass(frozen=True)
class CallMode:
    """How to make calls. It is no argument of theirs, since those are all the module's own."""

    warm: bool = False
    #: Unless it is None, calls are not waited for, and are added to this.
    enqueued: list[_native.Completion] | None = None

    def apply(self, call: Callable[[], Any]) -> Any:
        token = call_mode.set(self)
        try:
            return call()
        finally:
            call_mode.reset(token)


_ORDINARY = CallMode()
call_mode = ContextVar("call_mode", default=_ORDINARY)


class Pending:
    """A call that has been put on a stream.

    Attributes:
        outputs: What the call returns. Later work on the same stream may use it at once.
    """

    __module__ = "aotc"

    def __init__(self, outputs: Any, completions: list[_native.Completion]) -> None:
        self.outputs = outputs
        self._completions = completions

    def wait(self) -> Any:
        """Waits for the call, and returns its outputs or raises its error.

        For a call that was captured in a CUDA graph it does not wait, and tells of the latest
        replay that has been waited for.
        """
        for completion in self._completions:
            completion.wait()
        return self.outputs


class DeviceArray:
    """An output on a GPU, for the `from_dlpack` of any array library."""

    def __init__(self, buffer: _native.DeviceBuffer, completion: _native.Completion | None) -> None:
        self._buffer = buffer
        self._completion = completion

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._buffer.device()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("an output on a GPU can be shared, but not copied")
        if self._completion is not None and stream not in (None, -1, DEFAULT_STREAM):
            self._completion.wait()
        return self._buffer.capsule()


def parse(device: object) -> tuple[int, int]:
    """Returns DLPack's type and id for such as "cuda:1", or a `torch.device`."""
    if device is None:
        return 0, 0
    kind, colon, index = str(device).partition(":")
    if kind == "cpu" and not colon:
        return _DLPACK_CPU, 0
    if kind == "cuda" and (not colon or (index.isdecimal() and int(index) < 2**31)):
        return _DLPACK_CUDA, int(index) if colon else -1
    raise Error(f"there is no device '{device}'; expected cpu, cuda, or such as cuda:1")


def name_of(kind: int, index: int) -> str:
    """The reverse."""
    return "cpu" if kind == _DLPACK_CPU else "cuda" if index < 0 else f"cuda:{index}"


@functools.cache
def vendor_folders() -> list[bytes]:
    """Where `import torch` would find NVIDIA's libraries, and then where any wheel of theirs is."""
    folders, roots = [], list(sys.path)
    torch = getattr(sys.modules.get("torch"), "__spec__", None)
    if "torch" not in sys.modules:
        torch = importlib.util.find_spec("torch")
    if torch is not None and torch.origin is not None:
        package = os.path.dirname(torch.origin)
        folders.append(os.path.join(package, "lib"))
        roots.insert(0, os.path.dirname(package))
    for root in filter(os.path.isabs, dict.fromkeys(roots)):
        folders += sorted(glob.glob(os.path.join(glob.escape(root), "nvidia/*/lib")))
    return [os.fsencode(folder) for folder in folders]


def is_on_gpu(array: Any) -> bool:
    """For anything that speaks DLPack."""
    locate = getattr(array, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)


def stream_of(values: Iterable[Any]) -> int:
    """Returns torch's current stream on the GPU of its first tensor that is on one, or else 0."""
    torch = sys.modules.get("torch")
    if torch is None:
        return 0
    for value in values:
        if isinstance(value, torch.Tensor) and value.is_cuda:
            return _current_stream(torch, value.get_device())
    return 0


def stream_without_tensors(gpu: int) -> int:
    """Likewise for a call that takes no tensor. A negative `gpu` means torch's current one."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_available():
        return 0
    current = torch.cuda.current_device()  # Also starts torch's CUDA.
    return _current_stream(torch, current if gpu < 0 else gpu)


def _current_stream(torch: Any, gpu: int) -> int:
    # torch.cuda.current_stream takes several microseconds.
    stream: int = torch._C._cuda_getCurrentRawStream(gpu)
    return stream or DEFAULT_STREAM


def refuse_capture_of_seed() -> None:
    """For a call whose seed comes from the host, where torch's stream may be being captured."""
    if sys.modules["torch"].cuda.is_current_stream_capturing():
        raise Error(
            "the call cannot be captured in a CUDA graph: its seed is fixed, so every replay would "
            "draw the same random numbers"
        )


def settled(value: Any) -> Any:
    """Waits for torch's current stream, if `value` is a tensor of torch's on a GPU."""
    if stream_of([value]):
        sys.modules["torch"].cuda.current_stream(value.device).synchronize()
    return value


def make_tensor(
    dtype: str, shape: list[int], strides: list[int], gpu: int | None
) -> tuple[Any, int]:
    """Returns a new torch tensor, and its address."""
    torch = sys.modules["torch"]
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)
    return tensor, tensor.data_ptr()
