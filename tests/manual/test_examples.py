"""Runs each page's examples in order, in one folder, with Python's in this process."""

import subprocess

import pytest

from .pages import PAGES, ROOT, examples_of
from .programs import Programs, kind_of
from .shell import run_script
from .stages import set_stage

# These have test files of their own.
ELSEWHERE = ["docs/extending.md", "docs/samples.md"]
HAS_TOOLKIT = (ROOT / "build/tests/cuda/libemulated_cuda.so").exists()


@pytest.fixture(scope="session")
def programs(cli, tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"), cli)


def build_manifest(example, folder):
    has_entry = "[entries" in example.code or "[decoder]" in example.code
    entry = "" if has_entry else '\n[entries.forward]\narchive = "model.pt2"\n'
    (folder / "example.toml").write_text(example.code + entry)
    run_script("aotc bundle example.toml", folder)


def run(example, folder, variables, programs):
    if kind_of(example):
        command = programs.command_for(example)
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
    elif example.language == "python":
        padded = "\n" * (example.line - 1) + example.code
        exec(compile(padded, ROOT / example.page, "exec"), variables)
    elif example.language == "sh":
        run_script(example.code, folder)
    elif example.file_name:
        (folder / example.file_name).write_text(example.code)
    elif example.language == "toml":
        build_manifest(example, folder)
    else:
        assert example.language in ("text", "json"), "this kind of example cannot be run"


@pytest.mark.parametrize("page", [x for x in PAGES if examples_of(x) and x not in ELSEWHERE])
def test_examples_run(page, folder, programs):
    examples = examples_of(page)
    if not HAS_TOOLKIT and any(x.runs and "cuda" in x.code for x in examples):
        pytest.skip("`./dev test` installs the CUDA toolkit")
    variables = set_stage(page)
    for example in examples:
        try:
            if example.runs:
                run(example, folder, variables, programs)
            elif kind_of(example):
                programs.command_for(example)
        except Exception as error:
            error.add_note(f"in the example at {example}")
            raise
