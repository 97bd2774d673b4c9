"""The wheel in dist/, installed in a fresh environment outside the checkout."""

import subprocess
import sys
import zipfile

import pytest
import torch

import aotc

from .checks import (
    ARCHIVE,
    FEATURES,
    ROOT,
    assert_matches_eager,
    assert_runs_on_the_oldest_system,
    assert_ships_the_triton_backend,
    build_c_sample,
    build_cmake_sample,
    needed_by,
    output_of,
    pkg_config_flags,
)

pytestmark = pytest.mark.install

BARE = {"PATH": "", "AOTC_CACHE_MIB": "0"}
PREDICT = f"""
import importlib.util, sys, aotc, numpy
assert importlib.util.find_spec("torch") is None
load = aotc.compile if sys.argv[1].endswith(".pt2") else aotc.CompiledArtifact.load
features = numpy.array({FEATURES.tolist()}, "float32")
print(*load(sys.argv[1])(features)["probabilities"].flat)
"""


def failure_of(*command):
    result = subprocess.run(command, env=BARE, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def wheel():
    [path] = ROOT.glob("dist/aotc-*.whl")
    return path


@pytest.fixture(scope="module")
def scripts(wheel, tmp_path_factory):
    """The `bin` of a new virtual environment that has the wheel."""
    folder = tmp_path_factory.mktemp("venv") / "naïve name"
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
    output_of(*pip, "--no-compile", "-c", ROOT / "requirements/constraints.txt", wheel)
    return folder / "bin"


@pytest.fixture(scope="module")
def package(scripts):
    return next(scripts.parent.glob("lib/python*/site-packages/aotc"))


@pytest.fixture(scope="module")
def artifact(scripts, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "mlp.so"
    output_of(scripts / "aotc", "export", ARCHIVE, "-o", path, env=BARE)
    return path


def test_it_is_small_tagged_typed_and_licensed(wheel):
    assert wheel.stat().st_size < 100e6
    assert "-manylinux_2_35_" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    assert {"aotc/py.typed", "aotc/_native.pyi"} <= set(names)
    assert {name.partition("/licenses/")[2] for name in names} >= {"LICENSE", "THIRD_PARTY_NOTICES"}


def test_it_has_every_file_of_the_package_and_every_header(package):
    def listing(folder, *ignored):
        paths = (path.relative_to(folder) for path in folder.rglob("*.*") if path.is_file())
        return {path for path in paths if path.suffix not in ignored}

    assert listing(ROOT / "python/aotc", ".cpp", ".h", ".build", ".pyc") <= listing(package)
    assert listing(ROOT / "loader/include") <= listing(package / "include")


def test_it_needs_only_the_libraries_of_c_and_cpp(package):
    opened = output_of("ldd", package / "bin/aotc")
    for name in needed_by(package / "bin/aotc"):
        assert f"{name} => {package}/bin/" in opened
    assert not needed_by(next(package.glob("_native*.so")))
    assert not list(package.parent.glob("aotc.libs/*")), "auditwheel had to add a library"
    assert_runs_on_the_oldest_system(package / "lib/libaotc.so.1")


def test_it_has_the_backend_for_triton(scripts):
    assert_ships_the_triton_backend(scripts / "aotc")


def test_python_compiles_and_runs_with_no_path_or_torch(scripts, artifact):
    for model in ARCHIVE, artifact:
        assert_matches_eager(output_of(scripts / "python", "-c", PREDICT, model, env=BARE))


def test_the_cmake_sample_runs(scripts, artifact, tmp_path):
    cmake_dir = output_of(scripts / "aotc", "config", "--cmake-dir", env=BARE).strip()
    assert_matches_eager(output_of(build_cmake_sample(cmake_dir, tmp_path), artifact, env={}))


def test_its_flags_build_the_c_sample(scripts, package, artifact, tmp_path):
    own_flags = output_of(scripts / "aotc", "config", "--cflags", "--libs")
    for flags in own_flags, pkg_config_flags(package):
        assert_matches_eager(output_of(build_c_sample(flags, tmp_path), artifact, env={}))


@pytest.mark.parametrize("target", ["x86-64-v3", "aarch64"])
def test_it_writes_the_bytes_that_the_tested_compiler_does(scripts, cli, target, tmp_path):
    output_of(scripts / "aotc", "export", ARCHIVE, "--target", target, "-o", "wheel.so", env=BARE)
    cli("export", ARCHIVE, "--target", target, "-o", "tested.so")
    assert (tmp_path / "wheel.so").read_bytes() == (tmp_path / "tested.so").read_bytes()


def test_the_compile_cache_can_tell_its_build_from_others(scripts, package, tmp_path):
    assert "Build ID" in output_of("readelf", "--notes", package / "bin/aotc")
    output_of(scripts / "aotc", "export", ARCHIVE, "-o", "mlp.so", env={"AOTC_CACHE_DIR": "cache"})
    assert list((tmp_path / "cache").rglob("*.entry"))


def test_it_finds_ptxas_where_the_cuda_extra_puts_it(scripts, package):
    """`./dev bare-root` installs the real one."""
    ptxas = package.parent / "nvidia/cu13/bin/ptxas"
    ptxas.parent.mkdir(parents=True)
    ptxas.write_text('#!/bin/sh\nread -r line <"$3"; echo "was given $line"; exit 1')
    ptxas.chmod(0o755)
    message = failure_of(scripts / "aotc", "export", ARCHIVE, "--device", "cuda", "-o", "mlp.so")
    assert f"{ptxas} failed" in message
    assert "was given //" in message


class Spectrum(torch.nn.Module):
    def forward(self, x):
        return torch.view_as_real(torch.linalg.eigvals(x.diag())) + 1


def test_foreign_operators_compile_with_torch_and_no_plugin(scripts):
    x = torch.randn(8)
    torch.export.save(torch.export.export(Spectrum(), (x,)), "spectrum.pt2")
    export = [scripts / "aotc", "export", "spectrum.pt2", "--allow-fallback"]
    assert "cannot import torch" in failure_of(*export)

    output_of(*export, env=BARE | {"AOTC_PYTHON": sys.executable})
    torch.testing.assert_close(aotc.CompiledArtifact.load("spectrum.so")(x), Spectrum()(x))
    assert "-Dtorch=FOLDER" in failure_of(scripts / "aotc", "bench", "spectrum.so")
