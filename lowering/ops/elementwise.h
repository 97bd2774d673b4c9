// Broadcasting and dtype promotion, done once for all pointwise operators.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "lowering/ops/table.h"

namespace aotc::lowering {

/// The dtype that arithmetic on `dtype` is done in: f32 for the half-precision ones.
inline DType mathType(DType dtype) { return isHalf(dtype) ? DType::F32 : dtype; }
inline Expr widen(const Expr& x) { return cast(x, mathType(x.dtype())); }
/// `dtype` if it is a float, and otherwise f32.
inline DType floatType(DType dtype) { return isFloat(dtype) ? dtype : DType::F32; }
/// A sum and a product of any dtype but the half-precision ones: for bools, "or" and "and".
inline Expr plus(const Expr& a, const Expr& b) { return a.dtype() == DType::Bool ? a | b : a + b; }
inline Expr times(const Expr& a, const Expr& b) { return a.dtype() == DType::Bool ? a & b : a * b; }
/// Interpolates from the nearer end, so that both ends are exact.
inline Expr lerp(const Expr& start, const Expr& end, const Expr& weight) {
  const Expr isNearStart = abs(weight) < 0.5;
  return select(isNearStart, weight, weight - 1) * (end - start) + select(isNearStart, start, end);
}

DType promoteTypes(DType a, DType b);
/// As `torch.result_type`: numbers and tensors of rank 0 count only if they are of a higher kind.
DType resultType(const Tensors& operands);
/// Sizes that may differ at run time are checked then.
Shape broadcastShapes(Builder& builder, const std::vector<Shape>& shapes);

using Scalars = std::vector<Expr>;
using ScalarFn = std::function<Expr(const Scalars&)>;

/// `fn` of the operands' elements as they are, broadcast.
Tensor map(const Tensors& operands, const ScalarFn& fn);
/// `x` itself if it has that dtype.
Tensor convert(const Tensor& x, DType dtype);

enum class Promote : uint8_t {
  Common,   ///< To the operands' result type.
  ToFloat,  ///< The same, but integers become f32.
  ToBool,   ///< Computes in the result type, and gives bool.
};

/// `fn` of the operands' elements, promoted and widened, and rounded to the result's dtype.
Tensor pointwise(const Tensors& operands, Promote promote, const ScalarFn& fn);

/// Declares a pointwise operator whose parameters are all operands.
void addPointwise(OperatorTable& ops, std::string_view declaration, Promote promote,
                  const ScalarFn& fn);
void addUnary(OperatorTable& ops, std::string_view names, Promote promote,
              const std::function<Expr(const Expr&)>& fn);
/// The parameters are (self, other).
void addBinary(OperatorTable& ops, std::string_view names, Promote promote,
               const std::function<Expr(const Expr&, const Expr&)>& fn);

}  // namespace aotc::lowering
