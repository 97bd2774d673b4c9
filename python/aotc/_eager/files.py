"""Safetensors files, without needing that package or NumPy."""

import ctypes
import json
import os
from collections.abc import Mapping

import torch

from aotc._dtypes import DTYPES

_DTYPES = {row.safetensors: getattr(torch, row.name) for row in DTYPES if row.safetensors}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def _memory_of(tensor: torch.Tensor) -> memoryview:
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def can_hold(tensor: torch.Tensor) -> bool:
    return tensor.dtype in _NAMES


def read(path: str) -> dict[str, torch.Tensor]:
    tensors = {}
    with open(path, "rb") as file:
        size = int.from_bytes(file.read(8), "little")
        for name, about in json.loads(file.read(size)).items():
            tensors[name] = torch.empty(about["shape"], dtype=_DTYPES[about["dtype"]])
            file.seek(8 + size + about["data_offsets"][0])
            file.readinto(_memory_of(tensors[name]))
    return tensors


def write(path: str, tensors: Mapping[str, torch.Tensor]) -> None:
    """Makes a new file, since the reader may still have the old one mapped."""
    # The format allows no padding, so this order is what keeps every tensor aligned.
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))
    header, offset = {}, 0
    for name in names:
        tensor = tensors[name]
        span = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": _NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path + ".new", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            dense = tensors[name].resolve_neg().contiguous()
            file.write(_memory_of(dense))
    os.replace(path + ".new", path)
