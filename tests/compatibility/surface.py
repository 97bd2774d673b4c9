"""Lists what programs may rely on, one promise to a line.

After adding to it on purpose: python -m tests.compatibility.surface
"""

import dataclasses
import enum
import importlib
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import aotc

ROOT = Path(__file__).parents[2]
LISTING = Path(__file__).with_name("surface.txt")
AOTC = Path(os.environ.get("AOTC_COMPILER", Path(sys.executable).parent / "aotc"))


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols():
    library = AOTC.parents[1] / "lib" / "libaotc.so"
    yield "soname " + re.search(r"SONAME\s+(\S+)", output_of("objdump", "-p", library))[1]
    for line in output_of("nm", "--dynamic", "--defined-only", library).splitlines():
        yield line.split()[-1]


def enumerators(node, scope):
    value = -1
    for item in node.get("inner", []):
        if item["kind"] == "EnumConstantDecl":
            given = re.search(r'"ConstantExpr".*?"value": "(-?\d+)"', json.dumps(item))
            value = int(given[1]) if given else value + 1
            yield f"{scope}{item['name']} = {value}"


def members(record, scope):
    """A field's position and type, with those before it, fix its offset."""
    access, position = "private" if record["tagUsed"] == "class" else "public", 0
    for base in record.get("bases", []):
        yield f"{scope[:-2]} is a {base['type']['qualType']}"
    for item in record.get("inner", []):
        access = item["access"] if item["kind"] == "AccessSpecDecl" else access
        if access == "public" and item["kind"] == "FieldDecl":
            kind = re.sub(r" \(unnamed.*", "", item["type"]["qualType"])
            yield f"{scope}{item['name']}: field {position}, {kind}"
            position += 1
        elif access == "public":
            yield from declarations(item, scope)


def declarations(node, scope=""):
    kind, name = node["kind"], node.get("name", "")
    if node.get("isImplicit") or name == "detail":
        return
    if kind == "NamespaceDecl":
        for item in node.get("inner", []):
            yield from declarations(item, f"{scope}{name}::")
    elif kind == "FunctionTemplateDecl":
        pattern = next(item for item in node["inner"] if item.get("name") == name)
        yield from declarations(pattern, scope)
    elif kind == "FriendDecl":
        for item in node.get("inner", []):
            yield from declarations(item, scope)
    elif kind == "CXXRecordDecl" and node.get("completeDefinition"):
        yield from members(node, f"{scope}{name or node['tagUsed']}::")
    elif kind == "EnumDecl":
        yield from enumerators(node, f"{scope}{name}::" if "scopedEnumTag" in node else scope)
    elif kind in {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl"}:
        parameters = [item for item in node.get("inner", []) if item["kind"] == "ParmVarDecl"]
        required = sum("init" not in item for item in parameters)
        optional = f", {required} required" if required < len(parameters) else ""
        yield f"{scope}{name}: {node['type']['qualType']}{optional}"
    elif kind in {"TypedefDecl", "TypeAliasDecl"}:
        yield f"{scope}{name}: {node['type']['qualType']}"


def headers():
    folder = ROOT / "loader" / "include" / "aotc"
    dump = "-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=aotc"
    text = output_of("clang++-19", "-std=c++17", "-xc++", *dump, folder / "artifact.h")
    for tree in re.findall(r"^\{.*?^\}", text, re.MULTILINE | re.DOTALL):
        yield from declarations(json.loads(tree))
    # The filter passes over the enumerations that have no name.
    for header in folder.glob("*.h"):
        for name, value in re.findall(r"\b(AOTC_\w+) = (\d+)\b", header.read_text()):
            yield f"{name} = {value}"


def parameters(name, function):
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        place = "" if p.kind in {p.KEYWORD_ONLY, p.VAR_KEYWORD} else f" {position}"
        default = "" if p.default is p.empty else f", by default {p.default!r}"
        if p.name != "self":
            yield f"{name}({p.name}): {p.kind.description}{place}{default}"


def described(name, value):
    yield name
    if isinstance(value, enum.EnumType):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
    elif dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    elif inspect.isclass(value):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
        for key in vars(value):
            if not key.startswith("_") or key == "__call__":
                yield from described(f"{name}.{key}", getattr(value, key))
    elif inspect.isfunction(value):
        yield from parameters(name, value)


def python():
    inner = [f"aotc.{found.name}" for found in pkgutil.iter_modules(aotc.__path__)]
    for module in map(importlib.import_module, ["aotc", *(m for m in inner if "._" not in m)]):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    torch = sys.modules["torch"]
    for name in aotc.ops.__all__:
        yield f"torch.ops {getattr(torch.ops.aotc, name).default._schema}"


def command_line():
    def options(*command):
        text = output_of(AOTC, *command, "--help")
        for names in re.findall(r"^ {2,6}(-[-\w]+(?:, ?-[-\w]+)*)", text, re.MULTILINE):
            yield from (" ".join(["aotc", *command, name.strip()]) for name in names.split(","))

    yield from options()
    commands = re.search(r"ommands:\n(.*?)(\n\n|\Z)", output_of(AOTC, "--help"), re.DOTALL)[1]
    for command in re.findall(r"^  (\w+)", commands, re.MULTILINE):
        yield from options(command)


def schema():
    for path in (ROOT / "loader/format/artifact.proto", ROOT / "packager/provenance.proto"):
        scopes = []
        for line in path.read_text().splitlines():
            line = line.split("//")[0].strip()
            if opened := re.fullmatch(r"(?:message|enum|oneof) (\w+) \{", line):
                scopes.append(opened[1])
            elif line == "}":
                scopes.pop()
            elif scopes and line:
                yield f"{'.'.join(scopes)}: {line.rstrip(';')}"


PARTS = {part.__name__: part for part in [symbols, headers, python, command_line, schema]}


def listed():
    sections = (section.splitlines() for section in LISTING.read_text().split("\n\n"))
    return {heading.strip("[]"): set(lines) for heading, *lines in sections}


if __name__ == "__main__":
    before = listed() if LISTING.exists() else {}
    # Nothing is ever dropped here: a promise that no longer holds has to fail the test.
    after = {name: sorted(before.get(name, set()) | set(part())) for name, part in PARTS.items()}
    LISTING.write_text("\n".join("\n".join([f"[{name}]", *after[name], ""]) for name in PARTS))
