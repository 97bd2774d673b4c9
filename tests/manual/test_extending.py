"""Builds the operator, the pass and the microkernel of docs/architecture.md, and tests them."""

from .pages import ROOT, examples_of
from .shell import output_of

PROGRAM = """
#include <gtest/gtest.h>

#include "ir/text.h"
#include "kernels/cpu/float_tile.h"
#include "lowering/ops/activations.h"
#include "lowering/ops/elementwise.h"
#include "lowering/pipeline.h"
{definition}
namespace aotc::lowering {{

TEST(Operator, IsDeclared) {{
  OperatorTable ops;
  {operator}
  EXPECT_NE(ops.find("aten._add_relu.Tensor"), nullptr);
}}

void expectToGive(std::string_view before, std::string_view after) {{
  const std::vector<Pass> passes = {{
    {listing}
  }};
  Graph graph = ir::parse(before);
  passes[0].run(graph);
  EXPECT_EQ(print(graph), print(ir::parse(after)));
}}

TEST(Pass, GivesWhatItsCasesExpect) {{ {cases} }}

}}

namespace aotc::kernels {{

TEST(Microkernel, GivesCode) {{
  using enum ir::DType;
  using loader::feature::kAvx2;
  constexpr Microkernel kRows[] = {{ {row} }};
  const TileFunction tile({{F32, F32, F32, {{64}}}}, findTarget("x86-64-v3"));
  Module module(tile.targetOf(kRows[0]));
  tile.define(module, kRows[0]);
  EXPECT_NE(module.text().find("tile_64_f32_f32_short"), std::string::npos);
}}

}}
"""


def checks_of(cases):
    for case in cases.split("=== ")[1:]:
        before, _, rest = case.partition("\n")[2].partition("--- ")
        verb, _, after = rest.partition("\n")
        yield f'expectToGive(R"ir({before})ir", R"ir({before if verb == "stays" else after})ir");'


def test_the_recipes(tmp_path):
    examples = examples_of("docs/architecture.md")
    blocks = [x.code for x in examples if x.language == "cpp"]
    parts = dict(zip(["operator", "definition", "listing", "row"], blocks, strict=True))
    checks = list(checks_of(next(x.code for x in examples if x.code.startswith("=== "))))
    assert len(checks) == 2
    (tmp_path / "recipe.cpp").write_text(PROGRAM.format(**parts, cases="\n".join(checks)))
    flags = ["-std=c++20", "-Wall", "-Werror", f"-I{ROOT}"]
    output_of("ccache", "clang++-19", *flags, "-c", "recipe.cpp", cwd=tmp_path)
    folders = ["kernels", "lowering", "ir", "support"]
    ours = [path for name in folders for path in (ROOT / "build" / name).glob("lib*.a")]
    llvm = output_of("llvm-config-19", "--ldflags", "--libs").split()
    libraries = [*ours, *llvm, "-lgtest_main", "-lgtest", "-lfmt", "-lxxhash"]
    output_of("clang++-19", "-fuse-ld=lld", "recipe.o", *libraries, "-o", "recipe", cwd=tmp_path)
    assert "[  PASSED  ] 3 tests" in output_of(tmp_path / "recipe")
