"""Foreign operators, from the torch of this process: their schemas, and calls of them."""

import contextlib
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from aotc._devices import DEFAULT_STREAM
from aotc._error import Code, Error

_Path = str | os.PathLike[str]

# Of several, the first holds.
_LAYOUT_TAGS = (
    "needs_exact_strides",
    "needs_contiguous_strides",
    "needs_fixed_stride_order",
    "flexible_layout",
)
_COLLECTIVES = "_c10d_functional"
_OPERATOR = re.compile(rb'"(?:target|as_operator)":\s*"(?:torch\.ops\.)?(\w+\.\w+\.\w+)"')


def load_libraries(paths: _Path | Iterable[_Path]) -> None:
    """Loads libraries that register operators with torch."""
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        try:
            import torch

            torch.ops.load_library(os.fspath(path))
        except (ImportError, OSError) as error:
            cause = error.__cause__ or error
            raise Error(f"cannot load the operator library {path}: {cause}", Code.IO) from error


def fallback_options(archive: Path, scratch: Path, aten: bool, custom: bool) -> list[str]:
    """Returns the options that let `aotc export` call the archive's operators through torch.

    They name a file that this writes in the folder `scratch`. They always cover collectives, which
    can only be called; ATen's operators and custom ones only if that is asked for.
    """

    def is_wanted(name: str) -> bool:
        space = name.partition(".")[0]
        return aten if space in ("aten", "prims") else custom or space == _COLLECTIVES

    lines = schema_lines(filter(is_wanted, _operators_in(archive)))
    if not lines and not aten:
        return []
    path = scratch / "operators.txt"
    path.write_text("\n".join(lines), encoding="utf-8")
    return [f"--op-schema={path}", *(["--allow-fallback"] if aten else [])]


def schema_lines(names: Iterable[str]) -> list[str]:
    """Returns the lines of a file of schemas, for those of the operators that torch has."""
    found = (op for op in map(find, names) if isinstance(op, Operator))
    return [f"{op.schema} | {' '.join(op.tags)}" if op.tags else op.schema for op in found]


def _operators_in(archive: Path) -> list[str]:
    """What is wrong with an archive is left for the compiler to say."""
    found = set()
    if not os.path.isfile(archive):  # Opening a pipe could block.
        return []
    # Damage makes zipfile raise errors of many kinds.
    with contextlib.suppress(Exception), zipfile.ZipFile(archive) as files:
        for name in files.namelist():
            if name.endswith(".json") and ("/models/" in name or "/" not in name):
                found.update(_OPERATOR.findall(files.read(name)))
    return sorted(name.decode() for name in found)


def find(name: str) -> "Operator | str":
    """Returns the operator of a name such as "aten.add.Tensor", or why there is none."""
    try:
        import torch
    except ImportError as error:
        return f"it is called through torch, which cannot be imported: {error}"
    try:
        space, packet, overload = name.split(".")
        return Operator(torch, getattr(getattr(getattr(torch.ops, space), packet), overload))
    except (AttributeError, ValueError):
        return (
            "torch has no such operator; import the module that defines it, or name its library in "
            "op_library"
        )


class Operator:
    """What the native half calls."""

    def __init__(self, torch: Any, op: Any) -> None:
        self.schema = str(op._schema)
        self.tags = sorted({tag.name for tag in op.tags})
        self.layout = next((tag for tag in _LAYOUT_TAGS if tag in self.tags), "")
        self.from_capsule = torch._C._from_dlpack
        self._torch = torch
        self._op = op
        parameters = op._schema.arguments
        self._keywords = [parameter.name for parameter in parameters if parameter.kwarg_only]
        self._positional_count = len(parameters) - len(self._keywords)
        types = [str(parameter.real_type) for parameter in parameters]
        self._devices = [i for i, kind in enumerate(types) if "Device" in kind]
        self._named = [
            i for i, kind in enumerate(types) if re.search("ScalarType|Layout|MemoryFormat", kind)
        ]
        self._is_collective = op.namespace == _COLLECTIVES and "wait" not in op.name()
        gives_views = any(result.alias_info for result in op._schema.returns)
        self._may_keep_results = op.namespace not in ("aten", _COLLECTIVES) and not gives_views

    def __call__(self, values: list[Any], gpu: int | None, stream: int) -> list[Any]:
        """Returns a DLPack capsule for each tensor that it gives, and then its numbers."""
        torch = self._torch
        device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
        for i in self._devices:
            values[i] = None if values[i] is None else device
        for i in self._named:
            values[i] = self._constant(values[i])
        keywords = dict(zip(self._keywords, values[self._positional_count :], strict=True))
        with self._stream(device, stream), torch.no_grad(), torch._C._DisableAutocast():
            results = list(_leaves(self._op(*values[: self._positional_count], **keywords)))
            if self._may_keep_results:
                # With these aliases in their place, whoever else has their memory shows.
                results = [x.data if isinstance(x, torch.Tensor) else x for x in results]
            tensors = [x for x in results if isinstance(x, torch.Tensor)]
            if self._may_keep_results:
                tensors = _unshared(torch, tensors)
                lent = [x.untyped_storage() for x in _leaves(values) if isinstance(x, torch.Tensor)]
                values.clear()
                keywords.clear()
                _take_back(torch, lent)
            elif self._is_collective:
                # Its operands last only until it returns, and torch knows a collective's result by
                # a storage that later calls do not see.
                tensors = [torch.ops._c10d_functional.wait_tensor(x) for x in tensors]
            capsules = [torch._C._to_dlpack(_plain(x, device)) for x in tensors]
        return capsules + [x for x in results if not isinstance(x, torch.Tensor)]

    def _constant(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._constant(item) for item in value]
        return getattr(self._torch, value) if isinstance(value, str) else value

    def _stream(self, device: Any, stream: int) -> contextlib.AbstractContextManager[Any]:
        cuda = self._torch.cuda
        if device.type == "cpu":
            return contextlib.nullcontext()
        if stream == DEFAULT_STREAM:
            stream = 0  # As torch spells it.
        if stream == cuda.current_stream(device).cuda_stream:
            manager: contextlib.AbstractContextManager[Any] = cuda.device(device)
        else:
            own = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
            manager = cuda.stream(own)
        return manager


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _unshared(torch: Any, tensors: list[Any]) -> list[Any]:
    """Copies those whose memory has another owner, such as a cache: the model may write to them."""
    storages = [x.untyped_storage() for x in tensors]
    # A storage's own object counts as one.
    return [
        x if torch._C._storage_Use_Count(s._cdata) <= storages.count(s) + 1 else _exact_copy(x)
        for x, s in zip(tensors, storages, strict=True)
    ]


def _take_back(torch: Any, storages: list[Any]) -> None:
    """Moves those that the operator has kept to memory of their own: the model will reuse its."""
    for storage in storages:
        if torch._C._storage_Use_Count(storage._cdata) == 1:
            continue
        if not hasattr(storage, "_swap_data_ptr_"):
            raise Error("it keeps an argument after it returns, and should keep a clone instead")
        storage._swap_data_ptr_(storage.clone())


def _exact_copy(x: Any) -> Any:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided([last + 1 if x.numel() else 0], [1]).clone().as_strided(x.shape, x.stride())


def _plain(tensor: Any, device: Any) -> Any:
    """A tensor whose memory holds its values, on the model's device."""
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        tensor = tensor.clone()
    return tensor if tensor.device == device else tensor.to(device)
