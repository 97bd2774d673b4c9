// Operators that read a number back from a tensor, or assert something.
#include <algorithm>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/loops.h"

namespace aotc::lowering {
namespace {

/// The operator, if any, of which a result has this size since its data made it so.
const Node* measurerOf(const Graph& graph, const Block& block, const Sym& size) {
  for (const Node& node : block.nodes) {
    const auto hasSize = [&](Value x) { return std::ranges::count(graph[x].shape, size) > 0; };
    const Node* found = nullptr;
    forEachBlock(node, [&](const Block& inner) {
      if (found == nullptr) found = measurerOf(graph, inner, size);
    });
    if (found != nullptr) return found;
    if (std::ranges::count(node.binds, size) > 0 && std::ranges::any_of(node.results, hasSize))
      return &node;
  }
  return nullptr;
}

/// Export's message names only a symbol, of which an operator may have assumed something unasked.
void assertScalar(Builder& builder, const Sym& holds, const std::string& message) {
  std::vector<Sym> symbols;
  collectSymbols(holds, symbols);
  const Graph& graph = builder.graph();
  const Node* node = symbols.size() == 1 ? measurerOf(graph, graph.body, symbols[0]) : nullptr;
  if (node == nullptr) return builder.require(holds, message);
  builder.require(holds,
                  fmt::format("{}: {} gave a size of {{0}}, which the model was not exported for",
                              message, node->op()),
                  symbols[0]);
}

}  // namespace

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
    assertScalar(c.builder(), holds, c.text("assert_msg"));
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
