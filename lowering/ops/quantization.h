// What the operators of models that are already quantized have in common.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "lowering/ops/table.h"

namespace aotc::lowering {

/// The least and the greatest value that a quantized element may have.
struct Levels {
  double min;
  double max;

  /// All that a dtype holds, which may be a float8 one.
  static Levels of(DType dtype);
  /// The call's `quant_min` and `quant_max`. One that is None is that of `dtype`.
  static Levels stated(const Call& call, DType dtype);

  double steps() const { return max - min; }
};

/// The least and the greatest of some elements and 0, widened.
struct Span {
  Tensor low;
  Tensor high;
};

/// A tensor's elements in blocks of one shape, each of which has a scale and a zero of its own.
class Blocks {
 public:
  Blocks(const Tensor& x, Shape block);
  static Blocks whole(const Tensor& x) { return {x, x.shape}; }
  /// One for each position along `dim`.
  static Blocks channels(const Tensor& x, int64_t dim);
  /// Runs along the last dimension.
  static Blocks groups(const Tensor& x, const Sym& length);

  /// How many there are along each dimension.
  const Shape& counts() const { return counts_; }
  /// Those counts, less the dimensions that one block spans.
  Shape countsOfDivided() const;
  /// From an index of the tensor to its block's element of `values`, which has one for each block,
  /// in any shape.
  ElementFn spread(const Tensor& values) const;
  /// Likewise, and empty for None.
  ElementFn spread(const std::optional<Tensor>& values) const;
  /// Combines each block's elements, widened. The result's shape is `counts()`.
  Tensor reduce(Op combine, const ElementFn& element) const;
  /// Of each block, in that shape.
  Span spanOf(const Tensor& x) const;

 private:
  Builder* builder_;
  Shape block_;
  Shape counts_;
};

/// `x` as it would be after a step of arithmetic in `dtype`, and widened again.
Expr roundedTo(const Expr& x, DType dtype);
/// `1 / scale`, in its own dtype. Quantizing multiplies by this, which is not quite to divide.
Tensor reciprocalOf(const Tensor& scale);

/// Whether the zero is added to a rounded number, or the sum is rounded. They differ at ties.
enum class ZeroAdded : uint8_t { AfterRounding, BeforeRounding };

/// `round(x * reciprocal) + zero`, each step in the dtype that eager promotes it to.
Expr levelOf(const Expr& x, const Expr& reciprocal, const Expr& zero, ZeroAdded order);
/// A node that stores each `level`, clamped, as `dtype`. NaN becomes 0 in 8 or 16 bits.
Tensor quantize(const Tensor& like, const ElementFn& level, const Levels& levels, DType dtype);

/// One node whose body is `(cast(q, f32) - zero) * scale`, cast to `dtype`: the form in which
/// passes know a quantized operand. `zero` may be empty. An f64 result is computed in f64.
Tensor dequantize(const Tensor& like, const ElementFn& q, const ElementFn& scale,
                  const ElementFn& zero, DType dtype);
/// An element that is known to be among `levels`. If 7 bits hold those, a clamp tells passes so.
Expr knownWithin(const Expr& q, const Levels& levels);
/// The elements of `q`, likewise, where that is only claimed: one that the clamp would change fails
/// the call.
ElementFn checkedWithin(const Tensor& q, const Levels& levels);

/// The dtype that an argument names, which may be a float8 one.
std::optional<DType> statedType(const Call& call, std::string_view name);

/// Why an operator on packed weights is not in the table; empty for any other.
std::string whyPackingIsRefused(std::string_view op);

void addDecomposedQuantizationOperators(OperatorTable& ops);
void addFakeQuantizationOperators(OperatorTable& ops);
void addScaledProductOperators(OperatorTable& ops);
void addTorchaoOperators(OperatorTable& ops);

}  // namespace aotc::lowering
