// Operators that read a number back from a tensor, or assert something.
#include "lowering/ops/elementwise.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/torchvision/operators.h"

namespace aotc::lowering {

void addScalarOperators(OperatorTable& ops) {
  ops.add("item _local_scalar_dense is_nonzero (self)", [](const Call& c) {
    const Tensor x = c.self();
    const bool asksTruth = c.node().op().starts_with("aten.is_nonzero");
    c.builder().require(equal(x.numel(), 1), "a tensor of {0} elements is not a number", x.numel());
    for (const Sym& symbol : c.node().binds) {
      c.builder().bind(symbol, asksTruth ? convert(x, DType::Bool) : x);
    }
    return Results{};
  });
  ops.add("_assert_scalar (self, assert_msg)", [](const Call& c) {
    const auto* symbolic = c.arg("self").getIf<ir::SymBool>();
    const Sym holds = symbolic != nullptr ? symbolic->condition : Sym(c.flag("self") ? 1 : 0);
    c.builder().require(holds, torchvision::isMinimumOfKeptBoxes(c.builder().graph(), holds)
                                   ? "nms kept fewer than the two boxes that export assumed; "
                                     "docs/operators.md shows how to export for any count"
                                   : c.text("assert_msg"));
    return Results{};
  });
  ops.add({"_assert_async (self)", "_assert_async.msg (self, assert_msg)"}, [](const Call& c) {
    c.builder().require(truthOf(c.self()),
                        c.has("assert_msg") ? c.text("assert_msg") : "an assertion failed");
    return Results{};
  });
  ops.add("sym_constrain_range sym_constrain_range_for_size (size, min=None, max=None)",
          [](const Call& c) {
            const Sym size = c.size("size");
            if (c.has("min")) {
              c.builder().require(lessEqual(c.size("min"), size), "{0} is below the least, {1}",
                                  size, c.size("min"));
            }
            if (c.has("max")) {
              c.builder().require(lessEqual(size, c.size("max")), "{0} is above the most, {1}",
                                  size, c.size("max"));
            }
            return Results{};
          });
  // Tracing has used their answers already.
  ops.add({"promote_types (type1, type2)", "result_type.Tensor result_type.Scalar (tensor, other)",
           "result_type.Scalar_Tensor (scalar, tensor)",
           "result_type.Scalar_Scalar (scalar1, scalar2)", "can_cast (from_, to)"},
          [](const Call&) { return Results{}; });
  // The loader checks the inputs' dtypes, and every other dtype follows from them.
  ops.add(
      "_assert_tensor_metadata (a, size=None, stride=None, dtype=None, device=None, "
      "layout=None)",
      [](const Call&) { return Results{}; });
}

}  // namespace aotc::lowering
