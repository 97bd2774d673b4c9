"""Runs each page's examples in order, in one folder."""

import pytest

from .pages import PAGES, ROOT, examples_of
from .programs import Programs, kind_of
from .running import run
from .stages import set_stage

# These pages and sections have test files of their own.
ELSEWHERE = {
    "docs/architecture.md",
    "docs/tutorial.md",
    ("docs/serving.md", "An HTTP service"),
    *(("docs/install.md", heading) for heading in ("C", "CMake", "Rust")),
}
HAS_TOOLKIT = (ROOT / "build/tests/cuda/libemulated_cuda.so").exists()


@pytest.fixture(scope="session")
def programs(cli, tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"), cli)


def examples_to_run(page):
    return [x for x in examples_of(page) if ELSEWHERE.isdisjoint([page, (page, x.heading)])]


@pytest.mark.parametrize("page", [page for page in PAGES if examples_to_run(page)])
def test_examples_run(page, folder, programs):
    examples = examples_to_run(page)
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
