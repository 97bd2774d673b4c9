"""Writes the generated part of docs/operators.md."""

import re
import subprocess
import textwrap
from pathlib import Path

import torch

from aotc._compile import _find_compiler

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"

# The operators tagged `core` that the table lacks.
CORE_ELSEWHERE = {
    "aten.sym_is_contiguous.default aten.sym_numel.default aten.sym_size.int "
    "aten.sym_storage_offset.default aten.sym_stride.int": "become arithmetic on sizes",
    "aten.atan2.out": "compiles as the `out=` form of `atan2`",
}


def operator_table(namespace="aten"):
    """The parameters of each operator of a namespace, by its full name."""
    listing = subprocess.run([_find_compiler(), "ops"], capture_output=True, text=True, check=True)
    return dict(re.findall(rf"^({namespace}\.[\w.]+)(\(.*\))$", listing.stdout, re.MULTILINE))


def core_operators():
    for name in torch._C._dispatch_get_all_op_names():
        space, packet, overload = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
        if space == "aten":
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.core in op.tags:
                yield f"aten.{packet}.{overload or 'default'}"


def quoted(names):
    return ", ".join(f"`{name.removeprefix('aten.')}`" for name in names.split())


def updated(page, table):
    """The page, with the part between its two marks written anew."""
    total = f"The list has {len(table)} overloads, among them all of Core ATen except these:"
    items = [f"- {quoted(names)} {status}." for names, status in CORE_ELSEWHERE.items()]
    listing = "\n".join(textwrap.fill(item, 100, subsequent_indent="  ") for item in items)
    before, start, rest = page.partition("<!-- generated: coverage -->\n")
    _, end, after = rest.partition("<!-- end -->")
    return f"{before}{start}{total}\n\n{listing}\n{end}{after}"
