#include "lowering/ops/out_dtype.h"

#include "ir/parsing.h"
#include "lowering/ops/elementwise.h"

namespace aotc::lowering {
namespace {

/// The call that the node wraps, with its arguments named.
std::pair<const Operator*, Node> unwrap(const Node& node) {
  const Arg::Record& args = node.aten().args;
  const auto* name = args.empty() ? nullptr : args[0].value.getIf<std::string>();
  const bool isAllowed =
      name != nullptr &&
      ir::isAmong(*name, {"aten.linear.default", "aten.mm.default", "aten.conv2d.default",
                          "aten.convolution.default", "aten.mul.Tensor", "aten.mul.Scalar",
                          "aten.div.Tensor", "aten.div.Scalar"});
  const Operator* op = isAllowed ? operatorTable().find(*name) : nullptr;
  if (op == nullptr || args.size() > 2 + op->parameters.size() || node.results.size() != 1) {
    throw Unsupported("it must wrap a product, a convolution or a division");
  }
  Node inner{.prim = ir::AtenCall{op->name}, .results = node.results};
  for (size_t i = 2; i < args.size(); ++i)
    inner.aten().set(op->parameters[i - 2].name, args[i].value);
  return {op, std::move(inner)};
}

}  // namespace

Tensor lowerOutDType(Builder& builder, const Node& node,
                     const std::function<Tensor(Value)>& operandOf) {
  const auto [op, inner] = unwrap(node);
  const DType dtype = builder.graph()[node.results[0]].dtype;
  Tensors promoted = {{.dtype = dtype, .shape = {1}}};
  for (const Value operand : operandsOf(inner)) promoted.push_back(operandOf(operand));
  const DType common = mathType(resultType(promoted));
  const Call call(builder, inner, op->parameters,
                  [&](Value operand) { return convert(operandOf(operand), common); });
  return convert(op->lower(call).tensors.at(0), dtype);
}

}  // namespace aotc::lowering
