"""The installed product: a C or C++ program needs the loader and nothing else of ours."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from .checks import (
    ROOT,
    SYSTEM_LIBRARY,
    assert_matches_eager,
    assert_runs_on_the_oldest_system,
    assert_ships_the_triton_backend,
    build_c_sample,
    output_of,
    pkg_config_flags,
)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `aotc` program of a fresh installation, which is not where it was configured to be."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("meson", "install", "-C", ROOT / "build", "--no-rebuild", "--destdir", folder)
    return next(folder.rglob("bin/aotc"))


@pytest.fixture(scope="module")
def flags(installed):
    flags = output_of(installed, "config", "--cflags", "--libs").split()
    assert flags[0] == f"-I{installed.parents[1]}/include"
    return flags


@pytest.fixture(scope="module")
def artifact(installed):
    path = installed.with_name("mlp.so")
    output_of(installed, "export", ROOT / "samples" / "mlp.pt2", "-o", path, env={"PATH": ""})
    return path


def test_the_sample_matches_eager_and_needs_only_system_libraries(flags, artifact, tmp_path):
    program = tmp_path / "run_model"
    source = ROOT / "samples" / "run_model.cpp"
    output_of("g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", source, *flags, "-o", program)
    result = subprocess.run(
        [program, artifact], env={"LD_DEBUG": "files"}, capture_output=True, text=True, check=True
    )

    assert_matches_eager(result.stdout)

    opened = {Path(name).name for name in re.findall(r"file=(\S+)", result.stderr)}
    ours = {name for name in opened if not SYSTEM_LIBRARY.fullmatch(name)}
    assert {name for name in ours if not name.isdigit()} == {"libaotc.so.1"}
    assert len(ours) == 2, "the model's code is opened through a descriptor"


def test_the_artifact_needs_nothing_and_exports_one_symbol(artifact):
    assert "NEEDED" not in output_of("readelf", "--dynamic", artifact)
    assert output_of("nm", "--dynamic", "--just-symbols", artifact).split() == ["aotc_query_v1"]


def test_the_loader_exports_just_its_c_api(installed, flags, tmp_path):
    prefix = installed.parents[1]
    header = (prefix / "include" / "aotc" / "aotc.h").read_text()
    library = next(prefix.rglob("libaotc.so"))
    exported = re.findall(r" [A-Z] (\w+)@", output_of("nm", "-D", "--defined-only", library))
    assert sorted(exported) == sorted(re.findall(r"^AOTC_API .*?(\w+)\(", header, re.MULTILINE))

    (tmp_path / "main.c").write_text(
        "#include <aotc/aotc.h>\nint main() { return !aotc_version(); }"
    )
    output_of("gcc", "-std=c99", "-pedantic-errors", "main.c", *flags, "-o", "main", cwd=tmp_path)
    output_of(tmp_path / "main")


def test_the_loader_needs_no_newer_system_than_is_documented(installed):
    assert_runs_on_the_oldest_system(installed.parents[1] / "lib/libaotc.so")


def test_the_backend_for_triton_stands_alone(installed):
    assert_ships_the_triton_backend(installed)


C_PROJECT = """
cmake_minimum_required(VERSION 3.19)
project(user LANGUAGES C)
foreach(other 999 0.0.1...<0.1)
  find_package(aotc ${other} CONFIG QUIET)
  if(aotc_FOUND)
    message(FATAL_ERROR "it claims to be version ${other}")
  endif()
endforeach()
find_package(aotc 0.1 CONFIG REQUIRED)
add_executable(user main.c)
target_link_libraries(user PRIVATE aotc::aotc)
"""


def test_cmake_finds_it_from_its_prefix_for_a_project_in_c(installed, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(C_PROJECT)
    (tmp_path / "main.c").write_text(
        "#include <aotc/aotc.h>\n#include <stdio.h>\nint main(void) { puts(aotc_version()); }"
    )
    output_of("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={installed.parents[1]}", cwd=tmp_path)
    output_of("cmake", "--build", "out", cwd=tmp_path)
    assert output_of(tmp_path / "out/user", env={}) in output_of(installed, "--version")


@pytest.mark.install
def test_the_loader_builds_and_installs_alone(artifact, tmp_path):
    prefix = tmp_path / "prefix"
    environment = os.environ | {"CC": "ccache clang-19", "CXX": "ccache clang++-19"}
    # Beside build/, so that it shares the cached objects.
    with tempfile.TemporaryDirectory(prefix="build-", dir=ROOT) as build:
        options = ["-Dloader_only=true", "--prefix", prefix]
        output_of("meson", "setup", build, ROOT, *options, env=environment)
        used = json.loads(output_of("meson", "introspect", "--dependencies", build))
        assert not [each for each in used if re.search("llvm|python", each["name"], re.I)]
        output_of("meson", "install", "-C", build)

    assert not (prefix / "bin").exists()
    assert (prefix / "share/doc/aotc/THIRD_PARTY_NOTICES").exists()
    moved = prefix.rename(tmp_path / "moved")
    program = build_c_sample(pkg_config_flags(moved), tmp_path)
    assert_matches_eager(output_of(program, artifact, env={}))
