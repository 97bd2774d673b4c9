"""One side of the comparison."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CUDA = ["--device", "cuda", "--target", "sm_80"]
VARIANTS = {
    "cpu": ["--target", "x86-64-v3,x86-64-v4"],
    "cuda": CUDA,
    "x86-64-v2": ["--target", "x86-64-v2"],
    "aarch64": ["--target", "aarch64"],
    "cpu-bfloat16": ["--precision", "bfloat16"],
    "cpu-float16": ["--precision", "float16"],
    "cuda-float16": [*CUDA, "--precision", "float16"],
    "cuda-bfloat16": [*CUDA, "--precision", "bfloat16"],
    "cuda-tf32": [*CUDA, "--precision", "tf32"],
    "cpu-int8": ["--quantize", "int8-weights"],
    "cpu-bytes": ["--quantize", "int8"],
    "cpu-int4": ["--quantize", "int4-weights"],
    "cuda-int8": [*CUDA, "--quantize", "int8-weights"],
    "cuda-int4": [*CUDA, "--quantize", "int4-weights"],
    "both-devices": ["--device", "cuda,cpu", "--no-source-info"],
}


def digest(*contents):
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def identity_of(executable):
    """A digest of all that decides the results, beside the corpus."""
    ptxas = os.environ.get("AOTC_PTXAS") or shutil.which("ptxas")
    release = subprocess.check_output([ptxas, "--version"]) if ptxas else b""
    return digest(executable.read_bytes(), release, repr(VARIANTS).encode())


@contextlib.contextmanager
def staged(folder):
    """Gives a folder that becomes `folder` once it is complete, unless another run was faster."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        yield draft
        if not folder.exists():
            draft.rename(folder)


def compile_into(result, executable, arguments, corpus, dump=False):
    """Makes a result as `compare.py` reads it, from the files in `corpus`."""
    shutil.rmtree(result, ignore_errors=True)
    result.mkdir(parents=True)
    artifact = result / "artifact"
    options = ["-q", "--no-cache", "--no-sync", "--format", "unpacked", "-o", artifact]
    options += ["--dump", result / "dump"] if dump else []
    for command in [*arguments, *options], ["inspect", "--json", artifact]:
        run = subprocess.run([executable, *command], cwd=corpus, capture_output=True)
        if run.returncode:
            (result / "error.txt").write_bytes(run.stderr or b"exit status %d" % run.returncode)
            return
    (result / "inspect.json").write_bytes(run.stdout)


def remember(result, cached):
    """Never keeps a failure, which may be the machine's."""
    if not (result / "error.txt").exists():
        with staged(cached) as draft:
            shutil.copytree(
                result, draft, ignore=shutil.ignore_patterns("dump"), dirs_exist_ok=True
            )
