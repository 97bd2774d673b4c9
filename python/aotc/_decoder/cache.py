"""The buffers that hold a decoder's keys and values."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from aotc._decoder.attention import Layer


class KVCache(torch.nn.Module):
    def __init__(self, layers: Sequence[Layer], blocks: int, block_size: int) -> None:
        super().__init__()
        self.layers = layers
        for i, layer in enumerate(layers):
            for name, depth in ("key", layer.key_depth), ("value", layer.value_depth):
                zeros = torch.zeros(blocks, block_size, layer.heads, depth, dtype=layer.dtype)
                self.register_buffer(f"{name}_{i}", zeros, persistent=False)

    def __iter__(self) -> Iterator[tuple[Layer, Tensor, Tensor]]:
        for i, layer in enumerate(self.layers):
            yield layer, getattr(self, f"key_{i}"), getattr(self, f"value_{i}")
