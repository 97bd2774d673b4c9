"""Installs the kit's aotc on the host. The Python extension is compiled there, for its Python."""

import lzma
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KIT = Path(__file__).resolve().parents[3]

# Only the compiler gets the libraries that came with it.
COMPILER_SCRIPT = """#!/bin/sh
prefix=$(dirname "$0")/..
LD_LIBRARY_PATH=$prefix/lib exec "$prefix/libexec/aotc" "$@"
"""


def prefix():
    """Outlasts a run, so that the next starts at once."""
    tag = f"{(KIT / 'id').read_text()}-{sys.implementation.cache_tag}-{os.getuid()}"
    return Path(tempfile.gettempdir(), f"aotc-gpu-kit-{tag}")


def environment():
    folders = [KIT, KIT / "benchmarks", prefix() / "python"]
    return {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "AOTC_COMPILER": str(prefix() / "bin/aotc"),
        "AOTC_EMULATOR": str(prefix() / "libexec/libemulated_cuda.so"),
    }


def compile_cpp(*arguments):
    subprocess.run([os.environ.get("CXX", "c++"), *arguments], check=True)


def install():
    if prefix().exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        package = shutil.copytree(KIT / "python/aotc", root / "python/aotc")

        def expand(packed):
            to = root / packed.relative_to(KIT / "packed").with_suffix("")
            to.parent.mkdir(parents=True, exist_ok=True)
            to.write_bytes(lzma.decompress(packed.read_bytes()))
            to.chmod(0o755)

        def compile_object(source):
            folders = ["", "loader/include", "nanobind/include", "nanobind/ext/robin_map/include"]
            flags = ["-c", "-w", "-std=c++20", "-O2", "-fno-strict-aliasing"]
            flags += ["-fPIC", "-fvisibility=hidden"]
            flags += ["-DNB_COMPACT_ASSERTIONS", f"-I{sysconfig.get_path('include')}"]
            made = Path(scratch, f"{source.stem}.o")
            compile_cpp(*flags, *[f"-I{KIT / folder}" for folder in folders], source, "-o", made)
            return made

        with ThreadPoolExecutor() as pool:
            sources = [*package.glob("*.cpp"), KIT / "nanobind/src/nb_combined.cpp"]
            objects = pool.map(compile_object, sources)
            list(pool.map(expand, KIT.glob("packed/**/*.xz")))
            linked = [*objects, package / "libaotc.so.1"]
        compile_cpp("-shared", *linked, "-Wl,-rpath,$ORIGIN", "-o", package / "_native.so")

        (root / "bin").mkdir()
        (root / "bin/aotc").write_text(COMPILER_SCRIPT)
        (root / "bin/aotc").chmod(0o755)
        root.rename(prefix())
