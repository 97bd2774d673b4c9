"""Builds the kit's folder from what `./dev build` has made. Its files lie as they do here."""

import hashlib
import importlib.util
import lzma
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / "build"
KIT = ROOT / "build-gpu-kit"
MOST_BYTES = 55_000_000

SOURCES = """
    benchmarks/timing.py benchmarks/zoo.py loader/include/aotc/*.h
    python/aotc/**/*.py python/aotc/*.cpp python/aotc/*.h
    tests/helpers/oracle.py tests/e2e/opinfo/*.py tests/cuda/__init__.py tests/cuda/emulated.py
    tests/cuda/kit/*.py tests/e2e/__init__.py tests/helpers/small_models.py
    tests/cuda/paging.py samples/continuous_batching.py
"""
#: These come from the host, whose glibc must be at least as new as this machine's.
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so|ld-linux")


def copy(source, to):
    (KIT / to).parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, KIT / to)


def package_folder(name):
    return Path(importlib.util.find_spec(name).origin).parent


def libraries_of(program):
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    found = re.findall(r"(\S+) => (/\S+)", listing)
    return {f"lib/{name}": Path(path) for name, path in found if not GLIBC.match(name)}


def compress(to, source):
    """LLVM takes a minute, so what has been compressed is kept."""
    data = source.read_bytes()
    kept = BUILD / "gpu-kit-cache" / f"{Path(to).name}-{hashlib.sha256(data).hexdigest()}"
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        for old in kept.parent.glob(f"{Path(to).name}-*"):
            old.unlink()
        partial = kept.with_name(kept.name + ".partial")
        partial.write_bytes(lzma.compress(data))
        partial.rename(kept)
    copy(kept, f"packed/{to}.xz")


def copy_sources():
    copy(Path(__file__).with_name("run"), "run")
    for pattern in SOURCES.split():
        for source in ROOT.glob(pattern):
            copy(source, source.relative_to(ROOT))


def main():
    shutil.rmtree(KIT, ignore_errors=True)
    copy_sources()
    # Otherwise any package of this name on the host would come first.
    (KIT / "tests/__init__.py").touch()
    copy(package_folder("expecttest") / "__init__.py", "expecttest.py")
    for folder in "include", "src", "ext":
        copy(package_folder("nanobind") / folder, f"nanobind/{folder}")

    binaries = libraries_of(BUILD / "cli/aotc") | {
        "libexec/aotc": BUILD / "cli/aotc",
        "python/aotc/libaotc.so.1": BUILD / "loader/libaotc.so.1",
        "libexec/libemulated_cuda.so": BUILD / "tests/cuda/libemulated_cuda.so",
    }
    with ThreadPoolExecutor(int(os.environ.get("AOTC_JOBS", os.cpu_count()))) as pool:
        list(pool.map(compress, binaries, binaries.values()))

    files = sorted(path for path in KIT.rglob("*") if path.is_file())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    (KIT / "id").write_text(digest[:16])
    size = sum(path.stat().st_size for path in files)
    print(f"{KIT.name}/ has {size / 1e6:.1f} MB; copy it to the GPU's host and start its `run`")
    if size > MOST_BYTES:
        sys.exit(f"that is more than {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
