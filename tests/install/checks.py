"""What every installation must do, however it was made."""

import functools
import os
import re
import shlex
import subprocess
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
ARCHIVE = ROOT / "samples/mlp.pt2"
#: What the samples call the model on.
FEATURES = (torch.arange(32) / 16 - 1).view(2, 16)
SYSTEM_LIBRARY = re.compile(r"(linux-vdso|ld-linux[-\w]*|libc|libm|libstdc\+\+|libgcc_s)\.so.*")


def output_of(*command, **options):
    # pkg-config escapes each byte of a letter that is not ASCII.
    result = subprocess.run(command, capture_output=True, errors="surrogateescape", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def needed_by(binary):
    """The libraries that it names, beyond those of C and C++."""
    names = re.findall(r"NEEDED +(\S+)", output_of("objdump", "--private-headers", binary))
    return {name for name in names if not SYSTEM_LIBRARY.fullmatch(name)}


def assert_runs_on_the_oldest_system(loader):
    """That of docs/install.md, whose libstdc++ and libgcc are GCC 11's."""
    oldest = {"GLIBC": (2, 34), "GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (11, 0)}
    assert not needed_by(loader)
    symbols = output_of("objdump", "--dynamic-syms", loader)
    needed = re.findall(r"\*UND\*.*\((\w+)_([\d.]+)\) +(\S+)", symbols)
    assert {library for library, _, _ in needed} == set(oldest)
    for library, version, symbol in needed:
        assert tuple(map(int, version.split("."))) <= oldest[library], symbol


def assert_ships_the_triton_backend(program):
    folder = Path(output_of(program, "config", "--triton-backends").removesuffix("\n"))
    assert folder.is_relative_to(program.resolve().parents[1])
    backend = folder / "aotc/libtriton_aotc.so"
    assert_runs_on_the_oldest_system(backend)
    exported = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", backend).split()
    assert "TRITONBACKEND_ModelInstanceExecute" in exported
    assert all(name.startswith("TRITONBACKEND_") for name in exported)


@functools.cache
def _eager():
    return torch.export.load(ARCHIVE).module()(FEATURES)["probabilities"].detach()


def assert_matches_eager(printed):
    """The text ends with the probabilities, after a colon or an equals sign."""
    values = [float(word) for word in re.split("[:=]", printed)[-1].split()]
    torch.testing.assert_close(torch.tensor(values).view(2, 4), _eager())


def build_cmake_sample(cmake_dir, folder):
    output_of("cmake", "-S", ROOT / "samples/cmake", "-B", folder, f"-Daotc_DIR={cmake_dir}")
    output_of("cmake", "--build", folder)
    return folder / "predict"


def build_c_sample(flags, folder):
    source, program = ROOT / "samples/c/predict.c", folder / "predict_c"
    output_of("gcc", source, *shlex.split(flags), "-o", program)
    return program


def pkg_config_flags(prefix):
    environment = os.environ | {"PKG_CONFIG_PATH": os.fspath(prefix / "lib/pkgconfig")}
    return output_of("pkg-config", "--cflags", "--libs", "aotc", env=environment)
