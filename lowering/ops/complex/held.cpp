#include "lowering/ops/complex/held.h"

#include "lowering/ops/complex/numbers.h"
#include "lowering/ops/elementwise.h"

namespace aotc::lowering {

Shape Held::shape() const {
  return isComplex ? without(tensor.shape, tensor.rank() - 1) : tensor.shape;
}

Expr Held::part(const Index& index, const Sym& which) const {
  const Expr stored = tensor(isComplex ? concat(index, {which}) : index);
  const auto with = [&](bool isNegated) {
    return isNegated ? cast(-widen(stored), stored.dtype()) : stored;
  };
  if (!isComplex) return partOfReal(with(signs.real), which);
  if (signs.real == signs.imaginary) return with(signs.real);
  return Complex{with(signs.real), with(signs.imaginary)}.part(which);
}

Held Held::storedWith(const Signs& wanted) const {
  if (wanted == signs) return *this;
  const Held flipped{
      tensor, isComplex, {signs.real != wanted.real, signs.imaginary != wanted.imaginary}};
  Tensor copy = tensor.builder->compute(tensor.shape, [&](const Index& i) {
    return isComplex ? flipped.part(without(i, i.size() - 1), i.back()) : flipped.part(i, 0);
  });
  copy.traced = tensor.traced;
  return {copy, isComplex, wanted};
}

Held Held::convertedTo(bool complex) const {
  if (complex == isComplex) return *this;
  if (!complex)
    return {tensor.builder->compute(shape(), [&](const Index& i) { return part(i, 0); })};
  const auto element = [&](const Index& i) { return part(without(i, i.size() - 1), i.back()); };
  return {tensor.builder->compute(concat(shape(), {2}), element), true};
}

Expr partOfReal(const Expr& x, const Sym& which) {
  const Complex z = Complex::of(x);
  return z.re == z.im ? x : z.part(which);
}

}  // namespace aotc::lowering
