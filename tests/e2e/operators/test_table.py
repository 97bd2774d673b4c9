"""The operator table agrees with the installed torch, and the documentation with the table."""

import ast
import re
from pathlib import Path

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers its operators.
import torchao  # noqa: F401
import torchvision  # noqa: F401

from e2e.opinfo import manual

DTYPES = {"i64": 4, "f32": 6, "f8e4m3fn": 24}  # As ATen's schemas number them.
MEMORY_FORMATS = {"contiguous_format": 0}


@pytest.fixture(scope="module")
def table():
    return manual.operator_table()


def overload_of(name):
    space, packet, overload = name.split(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload)


def parameters_of(schema):
    """Names, each with its default or an ellipsis."""
    pairs = [item.partition("=") for item in re.split(r", (?![^[]*])", schema[1:-1]) if item]
    return {
        name: ... if not text else DTYPES.get(text) or ast.literal_eval(text)
        for name, _, text in pairs
    }


def is_same(ours, argument):
    if not argument.has_default_value():
        return ours is ...
    theirs = argument.default_value
    if isinstance(theirs, list) and theirs and not isinstance(ours, list):
        return set(theirs) == {ours}  # One number stands for each dimension.
    if isinstance(theirs, list) and theirs and len(ours) == 1:
        return set(theirs) == set(ours)
    return theirs == (MEMORY_FORMATS.get(ours, ours) if isinstance(ours, str) else ours)


def test_schemas_and_defaults_are_torchs(table):
    assert len(table) > 500
    problems = []
    others = manual.operator_table("quantized_decomposed") | manual.operator_table("torchao")
    others |= manual.operator_table("torchvision")
    for name, schema in (table | others).items():
        try:
            arguments = overload_of(name)._schema.arguments
        except AttributeError:
            problems.append(f"{name} does not exist")
            continue
        ours = parameters_of(schema)
        if list(ours) != [a.name for a in arguments] or not all(
            is_same(ours[a.name], a) for a in arguments
        ):
            problems.append(f"{name}{schema} is {overload_of(name)._schema}")
    assert not problems, "\n".join(problems)


def test_written_forms_have_the_defaults_of_the_pure_ones(table):
    """An archive leaves out defaults, and such a form takes those of an overload that fits it."""
    overloads = {}
    for name, schema in table.items():
        overloads.setdefault(name.split(".")[1], []).append(parameters_of(schema))
    problems, compared = [], 0
    for name in torch._C._dispatch_get_all_op_names():
        space, packet, overload = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
        full = f"aten.{packet}.{overload or 'default'}"
        pure = overloads.get(packet) or overloads.get(packet.removesuffix("_"))
        if space != "aten" or full in table or not pure:
            continue
        schema = overload_of(full)._schema
        arguments = [a for a in schema.arguments if not a.is_out]
        required = {a.name for a in arguments if not a.has_default_value()}
        for ours in pure if schema.is_mutable else []:
            if required <= set(ours) and {n for n in ours if ours[n] is ...} <= required:
                compared += 1
                for a in arguments:
                    if a.name in ours and a.name not in required and not is_same(ours[a.name], a):
                        problems.append(f"{schema}: {a.name}={ours[a.name]}")
    assert compared > 500
    assert not problems, "\n".join(problems)


def test_every_core_operator_is_native_or_has_a_reason(table):
    missing = {name for name in manual.core_operators() if name not in table}
    assert missing == {name for names in manual.CORE_ELSEWHERE for name in names.split()}


def test_the_documentation_is_current(table):
    page = Path(manual.PAGE).read_text()
    assert page == manual.updated(page, table), "run `./dev opinfo --update-docs`"
