"""The emulated driver, from Python. emulator/control.h lists its settings and counters."""

import contextlib
import ctypes
import dataclasses
import functools
import json
import os
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch

BUILD = Path(__file__).resolve().parents[2] / "build"
LIBRARY = Path(os.environ.get("AOTC_EMULATOR", BUILD / "tests/cuda/libemulated_cuda.so"))
MISSING = f"{LIBRARY} is only built where there is a CUDA 13 toolkit; `./dev test` installs one"
#: With these, the loader opens the emulator in place of NVIDIA's libraries.
ENVIRONMENT = {
    f"AOTC_{name}": str(LIBRARY) for name in ("CUDA_DRIVER", "CUBLASLT", "CUDNN", "CUFFT")
}

#: DLPack's code for each kind of element.
CODES = {
    torch.bool: 6,
    torch.bfloat16: 4,
    **dict.fromkeys([torch.float16, torch.float32, torch.float64], 2),
    **dict.fromkeys([torch.uint8, torch.uint16, torch.uint32, torch.uint64], 1),
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], 0),
}
DL_CUDA = 2


class CudaError(Exception):
    def __init__(self, function, code):
        super().__init__(f"{function} returned {code}")
        self.code = code


class DLManagedTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_uint64),
        ("device_type", c_int),
        ("device_id", c_int),
        ("ndim", c_int),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager_ctx", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
    ]


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_open_capsule = ctypes.PYFUNCTYPE(POINTER(DLManagedTensor), ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CAPSULE_NAME = b"dltensor"
#: What each exported tensor keeps alive, by its address.
_exported = {}
_delete_exported = ctypes.CFUNCTYPE(None, c_void_p)(_exported.__delitem__)


def span(shape, strides):
    """How many elements lie from a tensor's first to its last."""
    return 0 if 0 in shape else 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


@dataclasses.dataclass(frozen=True)
class Launch:
    """What hardware would charge one launch for. A library's call has only the name "library".

    Global memory moves in sectors of 32 bytes. Each block is charged once for each sector that it
    reads, and once for each that it writes, however many of its accesses fall there: a cache is
    taken to hold a sector for as long as the block lives. Likewise, it has used each byte once. An
    atomic both reads and writes.
    """

    name: str
    blocks: int = 0
    threads: int = 0
    shared_bytes: int = 0
    #: If these are only a sample, the sums below are scaled from them to the whole grid.
    blocks_run: int = 0
    #: Those that stored nothing in global memory.
    idle_blocks: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    sectors_read: int = 0
    sectors_written: int = 0
    #: The bytes in the distinct sectors of the whole launch.
    footprint_read: int = 0
    footprint_written: int = 0
    #: The distinct sectors of each instruction of each warp, which is what the first cache sees.
    sectors_requested: int = 0
    local_bytes: int = 0
    #: The turns that shared memory takes, and how many of those it takes for want of a free bank.
    wavefronts: int = 0
    bank_conflicts: int = 0
    #: The most that any warp executes, moves aside.
    longest_warp: int = 0
    #: The most times that any warp waits for global memory. Its loads go out together until it
    #: meets a barrier or the end of a loop's body.
    round_trips: int = 0
    #: PTX statements, each for a warp, by kind: move, integer, division, float, double, function,
    #: conversion, matrix, memory, shuffle, barrier and branch.
    instructions: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def is_library(self):
        return self.name == "library"

    @property
    def busy_blocks(self):
        return self.blocks - self.idle_blocks

    @property
    def sector_use(self):
        """The share of the bytes in its sectors that it used."""
        sectors = self.sectors_read + self.sectors_written
        return (self.bytes_read + self.bytes_written) / (32 * sectors) if sectors else 1.0


class DeviceTensor:
    """A copy of a tensor on the device, with its strides, and nothing after its last element."""

    def __init__(self, gpu, tensor, device, offset):
        self.gpu, self.device = gpu, device
        self.dtype, self.shape, self.strides = tensor.dtype, tensor.shape, tensor.stride()
        size = self.dtype.itemsize
        self.bytes = span(self.shape, self.strides) * size
        start = gpu.library.emulated_cuda_allocate(device, offset * size + self.bytes)
        weakref.finalize(self, gpu.library.emulated_cuda_free, c_uint64(start))
        self.address = start + offset * size
        self._as_parameter_ = c_void_p(self.address)
        self.write(tensor)

    def write(self, tensor):
        """Changes the contents at once, whatever the streams are doing."""
        if tensor.stride() != self.strides:
            tensor = torch.empty_strided(self.shape, self.strides, dtype=self.dtype).copy_(tensor)
        assert (tensor.dtype, tensor.shape) == (self.dtype, self.shape)
        self.gpu.call(
            "emulated_cuda_write", self, c_void_p(tensor.data_ptr()), c_size_t(self.bytes)
        )

    def cpu(self):
        """The contents now. Work that nothing has waited for has not been done."""
        return self.gpu.read(self.address, self.shape, self.strides, self.dtype)

    def __dlpack_device__(self):
        return DL_CUDA, self.device

    def __dlpack__(self, **_):
        sizes = c_int64 * len(self.shape)
        managed = DLManagedTensor(
            *(self.address, DL_CUDA, self.device, len(self.shape)),
            *(CODES[self.dtype], 8 * self.dtype.itemsize, 1),
            *(sizes(*self.shape), sizes(*self.strides)),
            deleter=_delete_exported,
        )
        _exported[ctypes.addressof(managed)] = managed, self
        return _new_capsule(ctypes.addressof(managed), _CAPSULE_NAME, None)


class Gpu:
    """`gpu["name"]` is a setting or a counter, and `gpu.cuFunction(...)` raises if it fails."""

    def __init__(self):
        self.library = ctypes.CDLL(str(LIBRARY))
        self.library.emulated_cuda_get.restype = c_int64
        self.library.emulated_cuda_last_violation.restype = c_char_p
        self.library.emulated_cuda_take_launches.restype = c_char_p
        self.library.emulated_cuda_allocate.restype = c_uint64
        self.library.emulated_cuda_allocate.argtypes = [c_int, c_size_t]

    def __getitem__(self, name):
        return self.library.emulated_cuda_get(name.encode())

    def __setitem__(self, name, value):
        self.library.emulated_cuda_set(name.encode(), c_int64(value))

    def __getattr__(self, name):
        if not name.startswith("cu"):
            raise AttributeError(name)
        return functools.partial(self.call, name)

    def call(self, name, *arguments):
        function = getattr(self.library, name + "_v2", None) or getattr(self.library, name)
        if code := function(*arguments):
            raise CudaError(name, code)

    def make(self, name, *arguments):
        """Calls a function whose first parameter receives a handle or an address."""
        result = c_void_p()
        self.call(name, byref(result), *arguments)
        return result

    def reset(self):
        """Restores the settings, and clears sticky errors."""
        self.library.emulated_cuda_reset()

    def drain(self):
        """Does the work that waits on every stream."""
        self.call("emulated_cuda_drain")

    @property
    def last_violation(self):
        return self.library.emulated_cuda_last_violation().decode()

    @contextlib.contextmanager
    def counting(self, *names):
        """Gives a dict, which at the end holds how much each counter has grown."""
        growth = {name: self[name] for name in names}
        yield growth
        growth.update({name: self[name] - growth[name] for name in names})

    @contextlib.contextmanager
    def metering(self, sampled_blocks=0):
        """Gives a list, which at the end holds a `Launch` for each that was made, in order.

        With `sampled_blocks`, each runs at most so many blocks, and the libraries do nothing. That
        is quick at any size, but the results mean nothing.
        """
        self.drain()
        self["metering"], self["sampled_blocks"] = 1, sampled_blocks
        launches = []
        try:
            yield launches
            self.drain()
        finally:
            self["metering"] = self["sampled_blocks"] = 0
            lines = self.library.emulated_cuda_take_launches().splitlines()
        launches += [Launch(**json.loads(line)) for line in lines]

    @contextlib.contextmanager
    def context(self, device=0):
        """Makes the device's primary context current."""
        self.cuInit(0)
        self.cuCtxPushCurrent(self.make("cuDevicePrimaryCtxRetain", device))
        try:
            yield
        finally:
            self.cuCtxPopCurrent(None)
            self.cuDevicePrimaryCtxRelease(device)

    @contextlib.contextmanager
    def stream(self, device=0, blocking=False):
        """Gives a new stream, as a `c_void_p`. No context is current meanwhile."""
        self.cuInit(0)
        self.make("cuDevicePrimaryCtxRetain", device)
        with self.context(device):
            stream = self.make("cuStreamCreate", int(not blocking))
        try:
            yield stream
        finally:
            self.cuStreamDestroy(stream)
            self.cuDevicePrimaryCtxRelease(device)

    def tensor(self, tensor, device=0, offset=0):
        """Copies a tensor to the device, `offset` elements after an aligned address."""
        return DeviceTensor(self, tensor.detach(), device, offset)

    def read(self, address, shape, strides, dtype):
        flat = torch.empty(span(shape, strides), dtype=dtype)
        to, size = c_void_p(flat.data_ptr()), c_size_t(flat.nbytes)
        self.call("emulated_cuda_read", to, c_uint64(address), size)
        return flat.as_strided(shape, strides)

    def cpu(self, tensor):
        """The contents now of anything on the device that speaks DLPack. It waits for no stream."""
        if isinstance(tensor, DeviceTensor):
            return tensor.cpu()
        capsule = tensor.__dlpack__(stream=-1)
        found = _open_capsule(capsule, _CAPSULE_NAME).contents
        assert found.device_type == DL_CUDA
        kind = found.code, found.bits
        dtype = next(dtype for dtype, code in CODES.items() if (code, 8 * dtype.itemsize) == kind)
        shape = found.shape[: found.ndim]
        strides = found.strides[: found.ndim] if found.strides else torch.empty(shape).stride()
        return self.read(found.data + found.byte_offset, shape, strides, dtype)


@functools.cache
def install():
    """Has the loader use the emulator, in this process and in its children."""
    os.environ.update(ENVIRONMENT)
    return Gpu()
