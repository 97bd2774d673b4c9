"""A causal model with a KV cache, as modules that can be exported."""

from typing import Any

import torch
from torch import Tensor

from aotc._decoder.cache import Batch, ContiguousCache, KVCache, PagedCache, within_capacity
from aotc._decoder.plans import Plan


class _Decoder(torch.nn.Module):
    """Has the model's weights under their own names, so that its checkpoints can be loaded."""

    def __init__(self, plan: Plan, cache: KVCache, capacity: int, all_logits: bool) -> None:
        super().__init__()
        model = plan.model
        self._modules.update(model._modules)
        self._parameters = model._parameters
        self._buffers = model._buffers
        self._non_persistent_buffers_set = model._non_persistent_buffers_set
        self.plan = plan
        self.kv_cache = cache
        for state in plan.states:
            cache.add_state(state.name, state.shape, state.dtype)
        self.capacity = capacity
        self.all_logits = all_logits

    def description(self) -> dict[str, Any]:
        """What decoder.json says."""
        own = {"capacity": self.capacity, "recurrent": bool(self.plan.states)}
        return own | self.kv_cache.description()

    def _logits(self, batch: Batch, ids: Tensor, last: Tensor) -> Tensor:
        """Gives `[1, rows, vocabulary]`, for the tokens `last` unless all are wanted."""
        return self.plan.logits(batch, ids, None if self.all_logits else last).float()


class Sequential(_Decoder):
    """One sequence, in a cache of one block."""

    kv_cache: ContiguousCache

    def forward(self, input_ids: Tensor, position: Tensor) -> dict[str, Tensor]:
        count = input_ids.shape[1]
        if not self.plan.can_go_back:
            position = self._first_or_next(position)
        with self.kv_cache.batch(position, count) as batch:
            return {"logits": self._logits(batch, input_ids, torch.full((1,), count - 1))}

    def _first_or_next(self, position: Tensor) -> Tensor:
        message = (
            "position goes back by {0}, but this model's state cannot: "
            "it must be 0 or the number of cached tokens"
        )
        back = torch.where(position > 0, self.kv_cache.length - position, 0).clamp(min=0)
        checked: Tensor = torch.ops.aotc._within(back, torch.zeros_like(back), message)
        # Whatever uses the position now waits for the check.
        return position + checked

    def export(self) -> torch.export.ExportedProgram:
        example = torch.zeros(1, min(self.capacity, 32), dtype=torch.int64), torch.tensor([0])
        tokens = torch.export.Dim("tokens", min=1, max=self.capacity)
        return self.kv_cache.export(self, example, ({1: tokens}, None))


class Paged(_Decoder):
    """The new tokens of many requests, end to end, over blocks that the caller deals out."""

    kv_cache: PagedCache

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        slot_mapping: Tensor,
        block_table: Tensor,
        seq_lens: Tensor,
        query_start_loc: Tensor,
    ) -> dict[str, Tensor]:
        seq_lens = within_capacity(seq_lens, self.capacity)
        batch = self.kv_cache.batch(positions, slot_mapping, block_table, seq_lens, query_start_loc)
        last = query_start_loc[torch.arange(seq_lens.shape[0]) + 1].long() - 1
        return {"logits": self._logits(batch, input_ids[None], last)[0]}

    def export(self, by_groups: bool = False) -> torch.export.ExportedProgram:
        """`by_groups`, each group of layers has its own slots and its own table."""
        count = 8
        groups = (len(self.kv_cache.groups),) if by_groups else ()
        width = -(-self.capacity // self.kv_cache.block_size)
        example = (
            torch.zeros(count, dtype=torch.int64),
            torch.zeros(count, dtype=torch.int64),
            torch.full((*groups, count), -1),
            torch.zeros(*groups, count // 2, width, dtype=torch.int32),
            torch.ones(count // 2, dtype=torch.int32),
            torch.arange(count // 2 + 1, dtype=torch.int32),
        )
        tokens, requests = torch.export.Dim("tokens", min=1), torch.export.Dim("requests", min=1)
        # Not `requests + 1`, for which export would assume two requests or more.
        sizes = tokens, tokens, tokens, requests, requests, torch.export.Dim("bounds")
        axes = 0, 0, len(groups), len(groups), 0, 0
        shapes = [{axis: size} for axis, size in zip(axes, sizes, strict=True)]
        return self.kv_cache.export(self, example, shapes)
