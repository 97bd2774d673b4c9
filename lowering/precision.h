// Rounding the operands of products, as the options allow.
#pragma once

#include <string>
#include <vector>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// By value id, the name of the first weight that a constant is made from, if `counts` its role.
std::vector<std::string> findWeightNames(const Graph& graph, const std::vector<bool>& constant,
                                         bool (*counts)(ir::Role));

/// Converts the operands of products.
class OperandCaster {
 public:
  explicit OperandCaster(Builder& builder);

  /// Whether it loads only weights, and what follows from them.
  bool isConstant(const Expr& element) const;
  bool isConstant(Value tensor) const { return constant_.at(tensor.id); }
  /// Such as "the weight 'head.weight'".
  std::string describe(const Expr& constant) const;
  /// `element`, in the dtype in which a product reads `operand`. A weight that this would make
  /// infinite fails its preparation, by name.
  Expr operator()(const prim::Product::Operand& operand, const Expr& element) const;

 private:
  Builder& builder_;
  std::vector<bool> constant_;
  /// By value id, the name of a weight that the tensor is made from.
  std::vector<std::string> names_;
};

}  // namespace aotc::lowering
