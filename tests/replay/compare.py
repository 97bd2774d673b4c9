"""Says how two results of compiling differ.

A result is a folder. It holds `error.txt`, or else `inspect.json` and the unpacked `artifact`.
"""

import codecs
import itertools
import json
import re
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
    lines = [f"{key}: {old!r:.200} -> {fresh!r:.200}" for key, old, fresh in changes(base, new)]
    return first_few(lines, "\n  ")


def parts_of(result):
    """The files themselves, since the manifest's digests are the compiler's own word."""
    return {file.name: file.read_bytes() for file in sorted((result / "artifact").iterdir())}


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


def gpu_kernels_of(result):
    """The text of each kernel's PTX, without the numbers that place it in its module."""
    library = (result / "artifact/code.so").read_bytes()
    kernels = re.findall(rb"\.entry (\w+)(\(.*?\n\}\n)", library, re.DOTALL)
    return {name.decode(): re.sub(rb"\$L__BB\d+", b"", text) for name, text in kernels}


def describe_code(base, new):
    """Names first what changed its size, since that moves the addresses in all the rest."""
    changed = list(changes(base, new))
    resized = [
        f"{name} ({len(old or '')} -> {len(fresh or '')} bytes)"
        for name, old, fresh in changed
        if len(old or "") != len(fresh or "")
    ]
    return first_few(resized or [name for name, _, _ in changed])


def describe_bytes(base, new):
    if base is None or new is None:
        return "only in " + ("new" if base is None else "base")
    if len(base) != len(new):
        return f"{len(base)} -> {len(new)} bytes"
    first = next(i for i, (old, fresh) in enumerate(zip(base, new, strict=True)) if old != fresh)
    return f"other contents from byte {first}"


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
        on_gpu = describe_code(gpu_kernels_of(base), gpu_kernels_of(new))
        on_host = describe_code(symbols_of(base), symbols_of(new))
        found += [f"PTX: {on_gpu}"] if on_gpu else []
        found += (
            [f"code: {on_host or 'only in data with no name'}"] if on_host or not on_gpu else []
        )
    stored, readable = parts.pop("metadata.pb.zst", None), parts.pop("metadata.json", None)
    if stored or readable:
        fields = fields or describe_metadata(base, new) or "only in how it is written"
        found.append(f"metadata:\n  {fields}")
    elif fields and not found:
        found.append(f"only what `aotc inspect` prints:\n  {fields}")
    manifest = parts.pop("manifest.txt", None)
    found += [f"{name}: {describe_bytes(*sides)}" for name, sides in parts.items()]
    return found or ([f"manifest.txt: {describe_bytes(*manifest)}"] if manifest else [])
