"""Finds the quantized matrices among a checkpoint's tensors, and refuses what it cannot read.

The tensors show which layers are quantized, and to how many bits. `quantization_config` gives only
what their shapes leave open.
"""

import collections
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from aotc._decoder.checkpoints import layouts
from aotc._decoder.checkpoints.weights import Part
from aotc._error import Error

# These say how to round activations, keys and values, which aotc leaves as they are.
UNUSED_KEYS = {
    *("activation_scale", "input_scale_ub", "kv_scale", "prob_scale"),
    *(f"{x}_{y}" for x in ("input", "output", "q", "k", "v") for y in ("scale", "zero_point")),
}
_GPTQ_KEYS = {x: x for x in ("qweight", "qzeros", "scales", "g_idx")}
# What other formats add to the name of a weight, and the key of that tensor.
_SUFFIXES = {
    "_packed": "weight_packed",
    "_blocks": "weight_packed",
    "": "weight",
    "_scale": "weight_scale",
    "_scale_inv": "weight_scale",
    "_scales": "weight_scale",
    "_zero_point": "weight_zero_point",
    "_g_idx": "weight_g_idx",
    "_shape": "weight_shape",
    "_activation_scale": "activation_scale",
}
_COMPRESSIONS = (
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized"),
    *("mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision", "dense"),
)
_FLOATS = torch.float32, torch.float16, torch.bfloat16
_EXPONENTS = torch.uint8, torch.float8_e8m0fnu
_MX_BLOCK = 32
# The kernels take no shorter run of codes.
_LEAST_GROUP = 8


class _Tensors(dict[str, Tensor]):
    """Those of one matrix, by key."""

    def __missing__(self, key: str) -> Tensor:
        raise Error(f"it has no {key}")

    def checked(self, key: str, shape: tuple[int, ...] | None, *dtypes: torch.dtype) -> Tensor:
        x = self[key]
        if x.dtype not in dtypes:
            raise Error(f"its {key} is {x.dtype}, and not {' or '.join(map(str, dtypes))}")
        if shape is not None and x.shape != shape:
            raise Error(f"its {key} has the shape {list(x.shape)}, and not {list(shape)}")
        return x


class Format:
    """What a `quantization_config` says. Raises Error if aotc does not support that."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.method = str(settings.get("quant_method")).lower()
        # Along the outputs and along the inputs, the sizes that a block may have.
        self._sizes: tuple[set[int], set[int]] = set(), set()
        self._is_first_gptq = False
        readers: dict[str, Callable[[Mapping[str, Any]], None]] = {
            "awq": self._read_awq,
            "compressed-tensors": self._read_compressed_tensors,
            "fbgemm_fp8": self._read_fp8,
            "fp8": self._read_fp8,
            "gptq": self._read_gptq,
            "mxfp4": lambda _: None,
        }
        _require("quant_method", settings.get("quant_method"), *readers)
        readers[self.method](settings)

    @property
    def has_outputs_first(self) -> bool:
        """Whether a matrix is that of a linear layer, even if its module has the transpose."""
        return self.method in ("awq", "gptq")

    def take_parts(self, tensors: dict[str, Tensor]) -> Iterator[tuple[str, Part]]:
        """Removes each quantized matrix's tensors, and gives it with the name of its weight."""
        modules = collections.defaultdict(list)
        for name in tensors:
            path, dot, leaf = name.rpartition(".")
            modules[path + dot].append(leaf)
        for path, leaves in modules.items():
            for weight, keys in list(self._matrices_in({x: tensors[path + x] for x in leaves})):
                names = {key: path + leaf for leaf, key in keys.items()}
                own = _Tensors({key: tensors.pop(name) for key, name in names.items()})
                try:
                    layout = self._layout_of(own)
                except Error as error:
                    raise Error(f"{path}{weight} is not supported: {error}") from None
                yield path + weight, Part(layout, own.__getitem__, names)

    def _matrices_in(self, module: Mapping[str, Tensor]) -> Iterator[tuple[str, dict[str, str]]]:
        """Gives the name of each one's weight, and the keys of its tensors."""
        for leaf, x in module.items():
            if leaf == "qweight":
                weight, keys = "weight", _GPTQ_KEYS
            elif leaf.endswith(("_packed", "_blocks")) and not x.is_floating_point():
                weight = leaf.rpartition("_")[0]
                keys = {weight + suffix: key for suffix, key in _SUFFIXES.items()}
            elif _holds_codes(leaf, module):
                weight, keys = leaf, {leaf + suffix: key for suffix, key in _SUFFIXES.items()}
            else:
                continue
            found = {name: key for name, key in keys.items() if name in module}
            if weight == "weight":
                found |= {name: name for name in module if name not in found and name != "bias"}
            yield weight, found

    def _layout_of(self, own: _Tensors) -> layouts.Layout:
        known = _GPTQ_KEYS if "qweight" in own else _SUFFIXES
        if others := sorted(own.keys() - known.values() - UNUSED_KEYS):
            raise Error(f"aotc does not know what its {others[0]} does")
        if ("qweight" in own) != self.has_outputs_first:
            raise Error(f"its tensors are not those of {self.method}")
        if "qweight" in own:
            layout = self._gptq(own) if self.method == "gptq" else self._awq(own)
        elif "weight_packed" not in own:
            layout = self._bytes(own)
        else:
            layout = self._mxfp4(own) if own["weight_packed"].itemsize == 1 else self._words(own)
        *stack, _, inputs = layout.shape
        if layout.groups_key is not None:
            own.checked(layout.groups_key, (*stack, inputs), torch.int32, torch.int64)
        if layout.grid[1] > 1 and math.gcd(inputs, layout.block[1]) % _LEAST_GROUP:
            raise Error(
                f"its {inputs} inputs and its groups of {layout.block[1]} must both be multiples "
                f"of {_LEAST_GROUP}"
            )
        return layout

    def _gptq(self, own: _Tensors) -> layouts.Layout:
        words, outputs = own.checked("qweight", None, torch.int32).shape
        groups = own["scales"].shape[0]
        bits = _checked_bits(32 * own["qzeros"].shape[-1] / outputs)
        own.checked("scales", (groups, outputs), *_FLOATS)
        own.checked("qzeros", (groups, outputs * bits // 32), torch.int32)
        shape = outputs, words * 32 // bits
        block = self._block_of(shape, (outputs, groups))
        key = "g_idx" if "g_idx" in own else None
        return layouts.Gptq(shape, bits, block, True, key, self._is_first_gptq)

    def _awq(self, own: _Tensors) -> layouts.Layout:
        inputs, words = own.checked("qweight", None, torch.int32).shape
        groups, outputs = own["scales"].shape[0], 8 * words
        own.checked("scales", (groups, outputs), *_FLOATS)
        own.checked("qzeros", (groups, words), torch.int32)
        shape = outputs, inputs
        key = "g_idx" if "g_idx" in own else None
        return layouts.Awq(shape, 4, self._block_of(shape, (outputs, groups)), True, key)

    def _words(self, own: _Tensors) -> layouts.Layout:
        shape = *stack, outputs, inputs = tuple(own["weight_shape"].tolist())
        bits = _checked_bits(32 * own["weight_packed"].shape[-1] / inputs)
        own.checked("weight_packed", (*stack, outputs, inputs * bits // 32), torch.int32)
        scales = own.checked("weight_scale", None, *_FLOATS)
        if (zeros := own.get("weight_zero_point")) is not None:
            words = *stack, -(-outputs * bits // 32), *scales.shape[-1:]
            expected = words if zeros.dtype == torch.int32 else scales.shape
            own.checked("weight_zero_point", expected, torch.int32, torch.int8)
        block = self._block_of(shape, scales.shape)
        return layouts.Words(shape, bits, block, zeros is not None, _groups_key_of(own))

    def _bytes(self, own: _Tensors) -> layouts.Layout:
        # Under `fp8`, an int8 holds two E2M1 numbers.
        integers = [torch.int8] * (self.method == "compressed-tensors")
        values = own.checked("weight", None, torch.float8_e4m3fn, *integers)
        scales = own.checked("weight_scale", None, *_FLOATS, *_EXPONENTS)
        has_zeros = "weight_zero_point" in own
        if has_zeros and values.is_floating_point():
            if own["weight_zero_point"].float().any():
                raise Error("its float8 codes have zero points")
            has_zeros = False
        elif has_zeros:
            own.checked("weight_zero_point", scales.shape, torch.int8)
        block = self._block_of(values.shape, scales.shape)
        return layouts.Bytes(tuple(values.shape), 8, block, has_zeros, _groups_key_of(own))

    def _mxfp4(self, own: _Tensors) -> layouts.Layout:
        *rows, groups = own.checked("weight_scale", None, *_EXPONENTS).shape
        is_flat = own["weight_packed"].dim() == len(rows) + 1
        each = (groups * _MX_BLOCK // 2,) if is_flat else (groups, _MX_BLOCK // 2)
        own.checked("weight_packed", (*rows, *each), torch.uint8)
        if "weight_zero_point" in own and own["weight_zero_point"].float().any():
            raise Error("its float4 codes have zero points")
        shape = *rows, groups * _MX_BLOCK
        return layouts.Mxfp4(shape, 4, (1, _MX_BLOCK), False, _groups_key_of(own))

    def _block_of(self, shape: tuple[int, ...], scales: tuple[int, ...]) -> tuple[int, int]:
        *stack, outputs, inputs = shape
        grid = *scales[len(stack) :], 1, 1
        if list(scales[: len(stack)]) != stack or math.prod(grid[2:]) != 1:
            raise Error(f"its scales have the shape {list(scales)}, and its weights {list(shape)}")

        def size_along(length: int, count: int, sizes: set[int]) -> int:
            if count in (1, length):
                return length // count
            fitting = [size for size in sizes if -(-length // size) == count]
            if len(fitting) != 1:
                raise Error(f"the config does not say how {count} scales cover {length} weights")
            return fitting[0]

        rows, columns = map(size_along, (outputs, inputs), grid, self._sizes)
        return rows, columns

    def _allow(self, outputs: Any, inputs: Any) -> None:
        for sizes, size in zip(self._sizes, (outputs, inputs), strict=True):
            if isinstance(size, int) and size > 0:
                sizes.add(size)

    def _read_gptq(self, settings: Mapping[str, Any]) -> None:
        version = settings.get("checkpoint_format") or settings.get("format") or "gptq"
        _require("checkpoint_format", version, "gptq", "gptq_v2")
        self._is_first_gptq = version.lower() == "gptq"
        self._read_groups(settings)

    def _read_awq(self, settings: Mapping[str, Any]) -> None:
        for key in "version", "format", "checkpoint_format":
            _require(key, settings.get(key) or "gemm", "gemm")
        if settings.get("backend") == "llm-awq":
            raise Error("its quantization_config has backend 'llm-awq', which is not supported")
        _require("bits", settings.get("bits", 4), "4")
        self._read_groups(settings)

    def _read_groups(self, settings: Mapping[str, Any]) -> None:
        _forbid(settings, "adapter", "is_marlin_format", "rotation")
        for own in settings, *(settings.get("dynamic") or {}).values():
            self._allow(None, (own or {}).get("group_size"))

    def _read_fp8(self, settings: Mapping[str, Any]) -> None:
        self._allow(*settings.get("weight_block_size") or (128, 128))

    def _read_compressed_tensors(self, settings: Mapping[str, Any]) -> None:
        _forbid(settings, "transform_config")
        # Zeros that are stored like any other weight need no attention.
        if (settings.get("sparsity_config") or {}).get("format", "dense") != "dense":
            _forbid(settings, "sparsity_config")
        schemes = [x for x in (settings.get("config_groups") or {}).values() if isinstance(x, dict)]
        for own in settings, *schemes:
            _require("format", own.get("format") or "dense", *_COMPRESSIONS)
        for weights in (scheme.get("weights") or {} for scheme in schemes):
            _forbid(weights, "dynamic")
            self._allow(*weights.get("block_structure") or (None, weights.get("group_size")))


def _holds_codes(leaf: str, module: Mapping[str, Tensor]) -> bool:
    x = module[leaf]
    if x.dim() < 2 or (leaf != "weight" and leaf.endswith(tuple(filter(None, _SUFFIXES)))):
        return False
    is_narrow = x.itemsize == 1 if x.is_floating_point() else leaf == "weight"
    return is_narrow or any(leaf + suffix in module for suffix in ("_scale", "_scale_inv"))


def _groups_key_of(own: _Tensors) -> str | None:
    """compressed-tensors leaves -1 where the inputs are in order."""
    is_given = "weight_g_idx" in own and not (own["weight_g_idx"] == -1).all()
    return "weight_g_idx" if is_given else None


def _checked_bits(bits: float) -> int:
    if bits not in (4, 8):
        raise Error(f"it has {bits:g} bits for each code, and not 4 or 8")
    return int(bits)


def _require(key: str, value: Any, *supported: str) -> None:
    if str(value).lower() not in supported:
        raise Error(
            f"its quantization_config has {key} {value!r}, which is not supported; "
            f"expected one of {list(supported)}"
        )


def _forbid(settings: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        if settings.get(key):
            raise Error(f"its quantization_config sets {key}, which is not supported")
