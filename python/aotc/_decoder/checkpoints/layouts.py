"""How each format lays a matrix out in tensors, and the operators that give its floats.

Those operators are exported with the model. The compiler finds the codes, scales and zeros among
them, and packs these for its kernels, so the floats are never made.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# Gives one of a matrix's tensors by its key. Those of a stack have a further dimension.
Read = Callable[[str], Tensor]


@dataclass(frozen=True)
class Codes:
    """`values` is `[..., outputs, inputs]`. The others have a column for each group of inputs."""

    values: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(*(None if x is None else change(x) for x in vars(self).values()))

    @classmethod
    def concatenated(cls, parts: Sequence[Self]) -> Self:
        """Along the outputs."""
        if len(parts) == 1:
            return parts[0]
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if same[0] is None else torch.cat(same, -2) for same in fields))


@dataclass(frozen=True)
class Layout:
    """That of a matrix of floats. Each quantized format has a subclass."""

    shape: tuple[int, ...]
    bits: int = 16
    # The outputs and the inputs that share a scale.
    block: tuple[int, int] = (1, 1)
    has_zeros: bool = False
    # The key of the tensor that has each input's group, if there is one.
    groups_key: str | None = None

    @property
    def is_quantized(self) -> bool:
        return type(self) is not Layout

    @property
    def grid(self) -> tuple[int, int]:
        """The shape of the scales."""
        return -(-self.shape[-2] // self.block[0]), -(-self.shape[-1] // self.block[1])

    def fits_beside(self, other: "Layout") -> bool:
        """Whether their codes mean the same, so that they can be concatenated."""
        resized = dataclasses.replace(other, shape=self.shape, block=self.block)
        return self == resized and (self.shape[-1], self.block[1]) == (
            other.shape[-1],
            other.block[1],
        )

    def unpack(self, read: Read) -> Codes:
        """A code of 4 bits may be left with others above it in its byte."""
        return Codes(read("weight"))

    def floats(self, codes: Codes, dtype: torch.dtype) -> Tensor:
        if codes.scales is None:
            return codes.values.to(dtype)
        # A last group that is short cuts them all into pieces of one length.
        inputs = codes.values.shape[-1]
        length = math.gcd(inputs, self.block[1])

        def spread(terms: Tensor) -> Tensor:
            return _repeated(terms, self.block[1] // length, inputs // length, -1)[
                ..., None
            ].float()

        steps = self._numbers(codes.values).float().unflatten(-1, (-1, length))
        if codes.zeros is not None:
            steps = steps - spread(codes.zeros)
        elif self._middle():
            steps = steps - self._middle()
        return (steps * spread(codes.scales)).flatten(-2).to(dtype)

    def _numbers(self, values: Tensor) -> Tensor:
        # This comes last, where it shows the compiler how many bits the codes have.
        return values & 15 if self.bits == 4 else values

    def _middle(self) -> int:
        """The zero, if there are none."""
        return 0

    def _for_each_output(self, terms: Tensor, values: Tensor) -> Tensor:
        """From one for each block."""
        terms = terms.reshape(*values.shape[:-2], *self.grid)
        return _repeated(terms, self.block[0], self.shape[-2], -2)


@dataclass(frozen=True)
class Gptq(Layout):
    """Words of codes along the inputs, and of zeros along the outputs."""

    # Its first version stores each zero less one. GPTQModel takes that from whole words.
    is_first_version: bool = False

    def unpack(self, read: Read) -> Codes:
        words = read("qzeros")
        if self.is_first_version:
            words = words + (0x11111111 if self.bits == 4 else 0x01010101)
        zeros = self._numbers(_fields(words, self.bits))
        return Codes(_fields(read("qweight").mT, self.bits), read("scales").mT, zeros.mT)


class Awq(Layout):
    """Words of both along the outputs, each with four even ones and then the four odd ones."""

    def unpack(self, read: Read) -> Codes:
        def in_order(key: str) -> Tensor:
            return _fields(read(key), 4).unflatten(-1, (-1, 2, 4)).mT.flatten(-3).mT

        return Codes(in_order("qweight"), read("scales").mT, self._numbers(in_order("qzeros")))


class Words(Layout):
    """compressed-tensors' signed codes, which it moves up by half their range to pack them."""

    def unpack(self, read: Read) -> Codes:
        values = _fields(read("weight_packed"), self.bits)
        scales = self._for_each_output(read("weight_scale"), values)
        if not self.has_zeros:
            return Codes(values, scales)
        zeros = read("weight_zero_point")
        if zeros.dtype == torch.int32:
            zeros = self._numbers(_fields(zeros.mT, self.bits)).mT[..., : self.shape[-2], :]
        else:
            zeros = self._for_each_output(zeros.view(torch.uint8) + self._middle(), values)
        return Codes(values, scales, zeros)

    def _middle(self) -> int:
        return 1 << (self.bits - 1)


class Bytes(Layout):
    """An int8 or a float8 for each weight."""

    def unpack(self, read: Read) -> Codes:
        values = read("weight")
        scales = self._for_each_output(_scales_of(read("weight_scale")), values)
        zeros = self._for_each_output(read("weight_zero_point"), values) if self.has_zeros else None
        return Codes(values, scales, zeros)


class Mxfp4(Layout):
    """Two E2M1 numbers in a byte, and a power of two for each 32 of them.

    torch cannot convert those, but the same bits in an E4M3 number's places are a 64th of each."""

    def unpack(self, read: Read) -> Codes:
        scales = _scales_of(read("weight_scale"))
        values = _fields(read("weight_packed").reshape(*scales.shape[:-1], -1), 4)
        return Codes(values, scales * 64)

    def _numbers(self, values: Tensor) -> Tensor:
        moved = ((values << 4).view(torch.int8) >> 2).view(torch.uint8)
        return (moved & 0b1001_1100).view(torch.float8_e4m3fn)


def _scales_of(stored: Tensor) -> Tensor:
    """One of a byte is an exponent, which a bfloat16 holds exactly."""
    if stored.dtype == torch.uint8:
        stored = stored.view(torch.float8_e8m0fnu)
    return stored.float().bfloat16() if stored.dtype.itemsize == 1 else stored


def _repeated(x: Tensor, times: int, length: int, dim: int) -> Tensor:
    if times == 1:
        return x
    sizes = [-1] * (x.dim() + 1)
    sizes[dim] = times
    return x.unsqueeze(dim).expand(sizes).flatten(dim - 1, dim).narrow(dim, 0, length)


def _fields(words: Tensor, bits: int) -> Tensor:
    """Each word's fields from the lowest up, in the low bits of bytes."""
    if torch.compiler.is_exporting():
        shifts = torch.arange(0, 8 * words.dtype.itemsize, bits, dtype=words.dtype)
        return (words[..., None] >> shifts).to(torch.uint8).flatten(-2)
    # Eager is several times as quick without a short last dimension.
    whole = words.clone(memory_format=torch.contiguous_format).view(torch.uint8)
    if bits == 8:
        return whole
    halves = whole.to(torch.int16)
    return halves.bitwise_or_(halves << 4).view(torch.uint8)
