"""A causal model with a KV cache, as modules that can be exported."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from aotc._decoder.attention import Layer, Step, handled_by
from aotc._decoder.cache import KVCache


class _Decoder(torch.nn.Module):
    """Has the model's weights under their own names, so that its checkpoints can be loaded."""

    def __init__(self, model: Any, cache: KVCache, capacity: int, all_logits: bool) -> None:
        super().__init__()
        self._modules.update(model._modules)
        self._parameters = model._parameters
        self._buffers = model._buffers
        self._non_persistent_buffers_set = model._non_persistent_buffers_set
        self.__dict__["_original"] = model  # Not as a submodule.
        self.kv_cache = cache
        self.capacity = capacity
        self.all_logits = all_logits

    def _logits(self, step: Step, ids: Tensor, positions: Tensor, last: Tensor) -> Tensor:
        """Gives `[1, rows, vocabulary]`, for the tokens `last` unless all are wanted."""
        forward = self._original.forward
        selects = not self.all_logits and "logits_to_keep" in inspect.signature(forward).parameters
        with handled_by(step, self._original):
            logits = forward(
                input_ids=ids,
                position_ids=positions[None],
                use_cache=False,
                return_dict=True,
                **({"logits_to_keep": last} if selects else {}),
            ).logits
        return (logits if selects or self.all_logits else logits[:, last]).float()

    def _within_capacity(self, lengths: Tensor) -> Tensor:
        message = "a sequence of {0} tokens does not fit the capacity of {1}"
        return torch.ops.aotc._within(lengths, torch.full((1,), self.capacity), message)


class Sequential(_Decoder):
    """One sequence, in a cache of one block."""

    def __init__(
        self, model: Any, layers: Sequence[Layer], capacity: int, all_logits: bool
    ) -> None:
        cache = KVCache(layers, 1, capacity)
        cache.register_buffer("length", torch.zeros(1, dtype=torch.int64), persistent=False)
        super().__init__(model, cache, capacity, all_logits)

    def forward(self, input_ids: Tensor, position: Tensor) -> dict[str, Tensor]:
        count = input_ids.shape[1]
        message = "position is {0}, but must be from 0 to {1}, the number of cached tokens"
        position = torch.ops.aotc._within(position, self.kv_cache.length, message)
        length = self._within_capacity(position + count)
        positions = length - count + torch.arange(count)
        table = torch.zeros(1, 1, dtype=torch.int64)
        step = Step(iter(self.kv_cache), positions, table, length, torch.arange(2) * count)
        logits = self._logits(step, input_ids, positions, torch.full((1,), count - 1))
        self.kv_cache.length.copy_(length)
        return {"logits": logits}

    def export(self) -> torch.export.ExportedProgram:
        example = torch.zeros(1, min(self.capacity, 32), dtype=torch.int64), torch.tensor([0])
        tokens = torch.export.Dim("tokens", min=1, max=self.capacity)
        return torch.export.export(self, example, dynamic_shapes=({1: tokens}, None))


class Paged(_Decoder):
    """The new tokens of many requests, end to end, over blocks that the caller deals out."""

    def __init__(
        self,
        model: Any,
        layers: Sequence[Layer],
        capacity: int,
        all_logits: bool,
        blocks: int,
        block_size: int,
    ) -> None:
        super().__init__(model, KVCache(layers, blocks, block_size), capacity, all_logits)
        self.table_width = -(-capacity // block_size)

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        slot_mapping: Tensor,
        block_table: Tensor,
        seq_lens: Tensor,
        query_start_loc: Tensor,
    ) -> dict[str, Tensor]:
        seq_lens = self._within_capacity(seq_lens)
        step = Step(iter(self.kv_cache), slot_mapping, block_table, seq_lens, query_start_loc)
        last = query_start_loc[torch.arange(seq_lens.shape[0]) + 1].long() - 1
        return {"logits": self._logits(step, input_ids[None], positions, last)[0]}

    def export(self) -> torch.export.ExportedProgram:
        count = 8
        example = (
            torch.zeros(count, dtype=torch.int64),
            torch.zeros(count, dtype=torch.int64),
            torch.full((count,), -1),
            torch.zeros(count // 2, self.table_width, dtype=torch.int32),
            torch.ones(count // 2, dtype=torch.int32),
            torch.arange(count // 2 + 1, dtype=torch.int32),
        )
        tokens, requests = torch.export.Dim("tokens", min=1), torch.export.Dim("requests", min=1)
        # Not `requests + 1`, for which export would assume two requests or more.
        sizes = tokens, tokens, tokens, requests, requests, torch.export.Dim("bounds")
        return torch.export.export(self, example, dynamic_shapes=[{0: size} for size in sizes])
