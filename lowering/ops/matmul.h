// Products and attention, for lowerings to compose. Half-precision operands give an f32 result,
// for the caller to round once it has added what it must.
#pragma once

#include <optional>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

using Rounding = prim::Product::Rounding;

/// As `torch.matmul`.
Tensor matmul(const Tensor& a, const Tensor& b, Rounding rounding = Rounding::Allowed);
/// [batch..., rows..., K] times [batch..., K, N], with no broadcasting.
Tensor multiplyRows(const Tensor& a, const Tensor& b, Rounding rounding = Rounding::Allowed);
/// As `torch.nn.functional.linear`.
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias);

/// The operands of an attention, each as [batch, heads, length, depth].
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  /// As [batch, heads, queries, keys]: which keys may be seen, or what is added to their scores.
  std::optional<Tensor> mask;
  Expr scale;
  bool causal;

  /// The scaled and masked products of queries and keys.
  Tensor scores() const;
  /// A query that may see no key gives zeros.
  Tensor result() const;
};

}  // namespace aotc::lowering
