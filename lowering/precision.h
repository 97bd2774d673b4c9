// The precision of products: of matmul, convolution and attention.
//
// Their primitives compute in f32 at least. Three further arguments say what a kernel may make of
// that: `operands` is the dtype in which it may read them, `rounds` says that they did not have
// that dtype in the model, and `tf32` allows that format for f32. quantize.h has a fourth.
// No option changes a product that is marked `exact`.
#pragma once

#include <string>
#include <vector>

#include "lowering/ops/builder.h"
#include "lowering/options.h"

namespace aotc::lowering {

/// Throws UserError for a glob of the options that matches no module of any graph.
void refuseIdleGlobs(const std::vector<const Graph*>& graphs, const Options& options);

/// Sets those arguments as the options ask.
void choosePrecision(Graph& graph, const Options& options);

inline DType operandType(const Node& product) { return product.arg("operands").get<DType>(); }

/// False if the node has no such argument.
inline bool isSet(const Node& node, std::string_view flag) {
  return node.find(flag) != nullptr && node.arg(flag).get<bool>();
}

/// Converts the operands of products.
class OperandCaster {
 public:
  explicit OperandCaster(Builder& builder);

  bool isConstant(Value tensor) const { return constant_.at(tensor.id); }
  /// Such as "the weight 'head.weight'".
  std::string describe(Value constant) const;
  /// An element of `tensor`, in the dtype in which `product` reads its operands. A weight that this
  /// would make infinite fails its preparation, by name.
  Expr operator()(const Node& product, Value tensor, const Index& index) const;

 private:
  Builder& builder_;
  std::vector<bool> constant_;
  /// By value id, the name of a weight that the tensor is made from.
  std::vector<std::string> origins_;
};

}  // namespace aotc::lowering
