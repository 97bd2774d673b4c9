"""Builds the operator and the pass of docs/extending.md against the compiler, and tests them."""

from .pages import ROOT, examples_of
from .shell import output_of

PROGRAM = """
#include <gtest/gtest.h>

#include "ir/text.h"
#include "lowering/ops/activations.h"
#include "lowering/ops/elementwise.h"
#include "lowering/passes/passes.h"
{definition}
namespace aotc::lowering {{

TEST(Operator, IsDeclared) {{
  OperatorTable ops;
  {operator}
  EXPECT_NE(ops.find("aten.softplus_backward.default"), nullptr);
}}

std::string normalized(std::string_view text) {{ return print(ir::parse(text)); }}

std::string after(void (*pass)(Graph&), std::string_view text) {{
  Graph graph = ir::parse(text);
  const auto run = [&](std::string_view, void (*listed)(Graph&)) {{
    EXPECT_EQ(listed, pass);
    listed(graph);
  }};
  {listing}
  simplify(graph);
  return print(graph);
}}

{tests}
}}
"""


def test_the_operator_and_the_pass(tmp_path):
    blocks = [x.code for x in examples_of("docs/extending.md") if x.language == "cpp"]
    parts = dict(zip(["operator", "definition", "listing", "tests"], blocks, strict=True))
    (tmp_path / "recipe.cpp").write_text(PROGRAM.format(**parts))
    flags = ["-std=c++20", "-Wall", "-Werror", f"-I{ROOT}"]
    output_of("ccache", "clang++-19", *flags, "-c", "recipe.cpp", cwd=tmp_path)
    ours = [ROOT / "build/lowering/libaotc_lowering.a", ROOT / "build/ir/libaotc_ir.a"]
    libraries = [*ours, "-lgtest_main", "-lgtest", "-lfmt", "-lxxhash"]
    output_of("clang++-19", "-fuse-ld=lld", "recipe.o", *libraries, "-o", "recipe", cwd=tmp_path)
    assert "[  PASSED  ] 3 tests" in output_of(tmp_path / "recipe")
