"""Writes the generated parts of docs/operators.md."""

import itertools
import re
import subprocess
import textwrap
from pathlib import Path

import torch

from aotc._compile import _find_compiler

from .exceptions import EXCUSES

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"

# The operators tagged `core` that the table lacks.
CORE_ELSEWHERE = {
    "aten.sym_is_contiguous.default aten.sym_numel.default aten.sym_size.int "
    "aten.sym_storage_offset.default aten.sym_stride.int": (
        "Native: they become arithmetic on sizes when the archive is read."
    ),
    "aten.atan2.out": "Native, as the `out=` form of `atan2`.",
    "aten._fft_c2r.default aten._fft_r2c.default": "Called through torch, with `--allow-fallback`.",
}


def operator_table():
    """The parameters of each ATen operator, by its full name."""
    listing = subprocess.run([_find_compiler(), "ops"], capture_output=True, text=True, check=True)
    return dict(re.findall(r"^(aten\.[\w.]+)(\(.*\))$", listing.stdout, re.MULTILINE))


def core_operators():
    for name in torch._C._dispatch_get_all_op_names():
        space, packet, overload = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
        if space == "aten":
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.core in op.tags:
                yield f"aten.{packet}.{overload or 'default'}"


def quoted(names):
    return ", ".join(f"`{name}`" for name in names.split())


def listing(table):
    items = []
    for packet, names in itertools.groupby(sorted(table), lambda name: name.split(".")[1]):
        overloads = [name.split(".")[2] for name in names]
        suffix = "" if overloads == ["default"] else f" ({', '.join(overloads)})"
        items.append((packet.lstrip("_").lower(), f"`{packet}`{suffix}"))
    groups = itertools.groupby(sorted(items), lambda item: item[0][0])
    return "\n\n".join(textwrap.fill(", ".join(text for _, text in g), 100) for _, g in groups)


def updated(page, table):
    """The page, with each part between its two marks written anew."""
    core = [f"| {quoted(names)} | {reason} |" for names, reason in CORE_ELSEWHERE.items()]
    excuses = [
        f"| {quoted(e.entries)} | {quoted(e.suites)} | {e.kind.value} | {e.reason} |"
        for e in EXCUSES
    ]
    parts = {
        "core": "\n".join(["| Operators | Status |", "|---|---|", *core]),
        "exceptions": "\n".join(
            ["| Entries | Suites | Kind | Reason |", "|---" * 4 + "|", *excuses]
        ),
        "list": f"{len(table)} overloads, named in brackets unless there is only `default`.\n\n"
        + listing(table),
    }
    for name, text in parts.items():
        before, start, rest = page.partition(f"<!-- generated: {name} -->\n")
        _, end, after = rest.partition("<!-- end -->")
        page = f"{before}{start}{text}\n{end}{after}"
    return page
