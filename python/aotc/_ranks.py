"""Checks that a shard runs in the process group that it was exported for."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aotc._error import Code, Error

_DEFAULT_GROUP = "0"


@dataclass(frozen=True)
class Shard:
    rank: int
    count: int
    #: The names of the groups of its collectives, among other strings that they take.
    groups: frozenset[str]

    @staticmethod
    def of(metadata: Mapping[str, Any]) -> "Shard | None":
        """None unless the bundle has several, which talk to each other."""
        names = [op["name"] for op in metadata["foreign_operators"]]
        groups = frozenset(
            argument["text"]
            for call in metadata["foreign_calls"]
            if names[call["callee"]].startswith("_c10d_functional.")
            for argument in call["arguments"]
        )
        count = metadata["rank_count"]
        return Shard(metadata["rank"], count, groups) if count > 1 and groups else None

    def check_group(self) -> None:
        """In a smaller group its sums would lack terms, and nothing would fail."""
        dist = sys.modules.get("torch.distributed")
        if dist is None or not dist.is_initialized():
            return  # The first collective says so.
        size, rank = dist.get_world_size(), dist.get_rank()
        spans_world = _DEFAULT_GROUP in self.groups
        if size < self.count or (spans_world and size != self.count):
            raise Error(
                f"the bundle is for {self.count} ranks, but the process group has {size}",
                Code.INCOMPATIBLE,
            )
        if spans_world and rank != self.rank:
            raise Error(
                f"this is the shard of rank {self.rank}, but the process has rank {rank}\n"
                "  help: load it with rank=dist.get_rank()",
                Code.INCOMPATIBLE,
            )
