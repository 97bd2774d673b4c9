"""The installed product: a C or C++ program needs the loader and nothing else of ours."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
SYSTEM = r"(linux-vdso|ld-linux[-\w]*|libc|libm|libstdc\+\+|libgcc_s)\.so.*"


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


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

    values = [float(word) for word in result.stdout.split("float32[2, 4] = ")[1].split()]
    module = torch.export.load(ROOT / "samples" / "mlp.pt2").module()
    expected = module((torch.arange(32) / 16 - 1).view(2, 16))["probabilities"]
    torch.testing.assert_close(torch.tensor(values).view(2, 4), expected)

    opened = {Path(name).name for name in re.findall(r"file=(\S+)", result.stderr)}
    ours = {name for name in opened if not re.fullmatch(SYSTEM, name)}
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
