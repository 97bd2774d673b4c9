"""Says how two results of compiling differ.

A result is a folder. It holds `error.txt`, or else `inspect.json` and the unpacked `artifact`.
"""

import codecs
import itertools
import json
import struct
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_NAMED = 4
# These follow from the parts, which are compared themselves.
DERIVED_KEYS = {"content_id", "code_bytes"}


def first_few(items, separator=", "):
    rest = [f"and {len(items) - MOST_NAMED} more"] if len(items) > MOST_NAMED else []
    return separator.join(items[:MOST_NAMED] + rest)


def changes(base, new):
    """Yields each key whose value differs, with both values."""
    for key in base | new:
        if base.get(key) != new.get(key):
            yield key, base.get(key), new.get(key)


def describe_fields(base, new):
    lines = [f"{key}: {old!r:.60} -> {fresh!r:.60}" for key, old, fresh in changes(base, new)]
    return first_few(lines, "\n  ")


def parts_of(result):
    """Each part's size and digest."""
    rows = [line.split() for line in (result / "artifact/manifest.txt").read_text().splitlines()]
    return {name: (int(size), digest) for name, size, digest in rows[1:-1]}


def flattened(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from flattened(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for i, item in enumerate(value):
            yield from flattened(item, f"{path}[{i}]")
    else:
        yield path, value


def inspected_fields(result):
    fields = flattened(json.loads((result / "inspect.json").read_text()))
    return {key: value for key, value in fields if key not in DERIVED_KEYS}


def decoded(message, frame):
    """The lines of a compressed message, as protoc prints them."""
    plain = subprocess.check_output(["zstd", "-dc"], input=frame)
    command = ["protoc", f"--decode=aotc.format.{message}", "packager/provenance.proto"]
    return subprocess.check_output(command, input=plain, cwd=ROOT).decode().splitlines()


def stored_fields(message, frame, root=""):
    """Yields all that is stored, which is more of the provenance than `aotc inspect` prints."""
    scopes = [(root, {})]
    for line in map(str.strip, decoded(message, frame)):
        if line == "}":
            scopes.pop()
            continue
        name, _, value = line.removesuffix(" {").partition(": ")
        prefix, counters = scopes[-1]
        path = f"{prefix}{name}[{next(counters.setdefault(name, itertools.count()))}]"
        if name == "provenance":
            inner = codecs.decode(value[1:-1], "unicode_escape").encode("latin-1")
            yield from stored_fields("Provenance", inner, f"{path}.")
        elif value:
            yield path, value
        else:
            scopes.append((f"{path}.", {}))


def describe_metadata(base, new):
    frames = [(result / "artifact/metadata.pb.zst").read_bytes() for result in (base, new)]
    return describe_fields(*(dict(stored_fields("Metadata", frame)) for frame in frames))


def symbols_of(result):
    """The bytes of each function and object in the ELF symbol table."""
    elf = (result / "artifact/code.so").read_bytes()
    (table,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
    # Each has its type, address, offset, size and link.
    sections = [struct.unpack_from("<4xI8xQQQI", elf, table + 64 * i) for i in range(count)]
    _, _, start, length, link = next(section for section in sections if section[0] == 2)
    names, symbols = sections[link][2], {}
    for name, home, address, size in struct.iter_unpack("<I2xHQQ", elf[start : start + length]):
        if size and 0 < home < count:
            text = elf[names + name : elf.index(0, names + name)].decode()
            offset = address - sections[home][1] + sections[home][2]
            symbols[text] = elf[offset : offset + size]
    return symbols


def describe_code(base, new):
    """Names first what changed its size, since that moves the addresses in all the rest."""
    changed = list(changes(symbols_of(base), symbols_of(new)))
    resized = [
        f"{name} ({len(old or '')} -> {len(fresh or '')} bytes)"
        for name, old, fresh in changed
        if len(old or "") != len(fresh or "")
    ]
    return first_few(resized or [name for name, _, _ in changed]) or "only in data with no name"


def errors(base, new):
    """What either compiler said if it failed."""
    files = {"base": base / "error.txt", "new": new / "error.txt"}
    return [f"{side}: {file.read_text().strip()}" for side, file in files.items() if file.exists()]


def differences(base, new):
    """A sentence for each part that differs between two artifacts."""
    found = []
    fields = describe_fields(inspected_fields(base), inspected_fields(new))
    parts = {name: sides for name, *sides in changes(parts_of(base), parts_of(new))}
    if parts.pop("code.so", None):
        found.append(f"code: {describe_code(base, new)}")
    stored, readable = parts.pop("metadata.pb.zst", None), parts.pop("metadata.json", None)
    if fields or stored or readable:
        fields = fields or describe_metadata(base, new) or "only in how it is written"
        found.append(f"metadata:\n  {fields}")
    for name, sides in parts.items():
        old, fresh = (f"{side[0]} bytes" if side else "absent" for side in sides)
        found.append(f"{name}: {'other contents' if old == fresh else f'{old} -> {fresh}'}")
    return found
