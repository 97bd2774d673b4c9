import pytest

from layers import import_circles, wrong_includes


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def problems_of(root, source, header):
    existing = ["loader/include/aotc/aotc.h", "loader/torch/include/aotc/torch.h", "cli/help.h"]
    files = dict.fromkeys(existing, "") | {source: f"// A comment.\n#include {header}\n"}
    return list(wrong_includes(write(root, files)))


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("cli/main.cpp", '"diagnostics/verify/compare.h"'),
        ("packager/link.cpp", '"loader/runtime/model.h"'),
        ("ir/dtype.h", '"loader/format/abi.h"'),
        ("exporter/trace/recorder.cpp", "<aotc/torch.h>"),
        ("support/spelling.cpp", "<fmt/format.h>"),
        ("loader/cpu/call.cpp", '"support/processors.h"'),
        ("lowering/backend.cpp", '"lowering/cuda/backend.h"'),
        ("kernels/cuda/loop.cpp", '"lowering/cuda/library.h"'),
        ("python/aotc/native.cpp", '"python/aotc/tensors.h"'),
        ("samples/run.cpp", "<aotc/aotc.h>"),
        ("tests/ir/text_test.cpp", '"cli/help.h"'),
    ],
)
def test_an_include_is_allowed(tmp_path, source, header):
    assert problems_of(tmp_path, source, header) == []


@pytest.mark.parametrize(
    ("source", "header", "reason"),
    [
        ("ir/graph.cpp", '"lowering/prims.h"', "before it"),
        ("ir/graph.cpp", '"../cli/help.h"', "before it"),
        ("diagnostics/inspect/page.cpp", "<cli/help.h>", "before it"),
        ("kernels/generate.cpp", '"packager/provenance.pb.h"', "before it"),
        ("cli/main.cpp", '"tests/loader/fixture.h"', "before it"),
        ("support/file.cpp", "<fmt/format.h>", "no fmt"),
        ("support/processors.cpp", '"support/compiler_error.h"', "no fmt"),
        ("loader/runtime/model.cpp", "<llvm/ADT/StringRef.h>", "no fmt"),
        ("lowering/lower.cpp", '"loader/runtime/model.h"', "only format/"),
        ("exporter/pt2/zip.cpp", "<aotc/torch.h>", "only format/"),
        ("exporter/trace/recorder.cpp", '"loader/cpu/host.h"', "format/ and torch/"),
        ("lowering/backend.h", '"lowering/cuda/library.h"', "backend.cpp"),
        ("lowering/cpu/select.cpp", '"lowering/cuda/library.h"', "backend.cpp"),
        ("kernels/cuda/loop.cpp", '"kernels/cpu/work.h"', "backend.cpp"),
        ("kernels/host/host.cpp", '"lowering/cpu/gemm.h"', "backend.cpp"),
        ("python/aotc/native.cpp", '"loader/runtime/model.h"', "only public"),
        ("samples/run.cpp", '"support/file.h"', "only public"),
        ("loader/include/aotc/tensor.h", '"support/error.h"', "only others"),
    ],
)
def test_an_include_is_refused(tmp_path, source, header, reason):
    (problem,) = problems_of(tmp_path, source, header)
    assert problem.startswith(f"{source}:2: ")
    assert reason in problem


PACKAGE = {"p/__init__.py": "from p.a import x", "p/a.py": "from p import b", "p/native.pyi": ""}


def test_a_sibling_may_be_imported_through_the_package(tmp_path):
    files = PACKAGE | {"p/b.py": "import os\nfrom p import native"}
    assert list(import_circles(write(tmp_path, files))) == []


@pytest.mark.parametrize(
    "text",
    [
        "import p.a",
        "from p.a import x",
        "from . import a",
        "from p import x",
        "def f():\n    from .a import x",
        "if TYPE_CHECKING:\n    from p import a",
        "importlib.import_module('p.a')",
    ],
)
def test_a_circle_is_found(tmp_path, text):
    (circle,) = import_circles(write(tmp_path, PACKAGE | {"p/b.py": text}))
    assert "p.a -> p.b" in circle


def test_separate_circles_are_all_found(tmp_path):
    files = {f"{name}.py": f"import {other}" for name, other in ["ab", "ba", "cd", "dc"]}
    assert len(list(import_circles(write(tmp_path, files)))) == 2
