"""What an archive leaves out. exporter/pt2/annotations.h reads it, from an extra file."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from aotc._saved_names import saved_parts
from aotc._small_sizes import Condition

#: In the `meta` of a program's graph module: the buffers of zeros that it leaves out.
BLANKS = "aotc_blanks"


def annotations_of(
    program: torch.export.ExportedProgram,
    module: torch.nn.Module | None,
    conditions: Sequence[Condition],
    defaults: Mapping[str, bool],
) -> dict[str, Any]:
    blanks = program.graph_module.meta.get(BLANKS)
    return ({} if blanks is None else {"blanks": blanks}) | {
        "conditions": [
            {"holds": {"as_expr": {"expr_str": x.holds}}, "message": x.message} for x in conditions
        ],
        "defaults": dict(defaults),
        "had_module": module is not None,
        "owners": _owners(program),
        "saved_parts": saved_parts(program, module),
    }


def _owners(program: torch.export.ExportedProgram) -> dict[str, str]:
    """For each constant that shares a storage with a tensor of the state dict, the nearest."""

    def has_storage(x: Any) -> bool:
        return isinstance(x, torch.Tensor) and x.layout == torch.strided

    def start_of(x: torch.Tensor) -> int:
        return int(x.storage_offset() * x.element_size())

    sharers: dict[int, list[tuple[int, str]]] = {}
    for name, x in program.state_dict.items():
        if has_storage(x):
            sharers.setdefault(x.untyped_storage()._cdata, []).append((start_of(x), name))
    owners = {}
    for name, x in program.constants.items():
        if has_storage(x) and (found := sharers.get(x.untyped_storage()._cdata)):
            owners[name] = max([one for one in found if one[0] <= start_of(x)] or found)[1]
    return owners
