#include "lowering/ops/complex/parts.h"

#include "ir/complex.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensor marked(std::string_view name, const Tensor& x, const Shape& shape) {
  const Value operand = x.number ? clone(x).value : x.value;
  return x.builder->emit(ir::AtenCall{fmt::format("aten.{}.default", name), {{"self", {operand}}}},
                         x.dtype, shape);
}

/// Some operands, ready to be read element by element.
class Elements {
 public:
  explicit Elements(const Tensors& operands)
      : operands_(operands), dtype_(floatType(resultType(operands))) {
    std::vector<Shape> shapes;
    for (const Tensor& x : operands) {
      shapes.push_back(x.shape);
      pairs_.push_back(isComplex(x) ? std::optional(pairsOf(x)) : std::nullopt);
    }
    shape_ = broadcastShapes(*operands.at(0).builder, shapes);
  }

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }

  ComplexScalars at(const Index& index) const {
    const auto promoted = [&](const Expr& x) { return cast(x, mathType(dtype_)); };
    ComplexScalars all;
    for (size_t n = 0; n < operands_.size(); ++n) {
      const auto part = [&](int which) {
        return promoted(pairs_[n]->broadcast(concat(index, {which})));
      };
      all.push_back(pairs_[n] ? Complex{part(0), part(1)}
                              : Complex::of(promoted(operands_[n].broadcast(index))));
    }
    return all;
  }

 private:
  Tensors operands_;
  DType dtype_;
  std::vector<std::optional<Tensor>> pairs_;
  Shape shape_;
};

}  // namespace

bool isComplex(const Tensor& x) {
  return x.value != Value{} && ir::isComplex(x.builder->graph()[x.value].dtype);
}

Tensor realPart(const Tensor& z) { return marked("real", z, z.shape); }
Tensor imaginaryPart(const Tensor& z) { return marked("imag", z, z.shape); }
Tensor conjugated(const Tensor& z) { return marked("_conj", z, z.shape); }
Tensor withSignOperator(std::string_view name, const Tensor& z) { return marked(name, z, z.shape); }
Tensor pairsOf(const Tensor& z) { return marked("view_as_real_copy", z, concat(z.shape, {2})); }
Tensor viewAsReal(const Tensor& z) { return marked("view_as_real", z, concat(z.shape, {2})); }

Tensor fromPairs(const Tensor& pairs) {
  if (pairs.rank() == 0) throw Unsupported("a tensor of rank 0 holds no pairs");
  const Shape shape = without(pairs.shape, pairs.rank() - 1);
  const bool isKnown = pairs.size(-1) == 2;
  return marked("view_as_complex", isKnown ? pairs : reshape(pairs, concat(shape, {2})), shape);
}

Tensor complexPointwise(const Tensors& operands,
                        const std::function<Complex(const ComplexScalars&)>& fn) {
  const Elements elements(operands);
  return fromPairs(operands[0].builder->compute(concat(elements.shape(), {2}), [&](const Index& i) {
    const Complex z = fn(elements.at(without(i, i.size() - 1)));
    return Complex{cast(z.re, elements.dtype()), cast(z.im, elements.dtype())}.part(i.back());
  }));
}

Tensor realPointwise(const Tensors& operands,
                     const std::function<Expr(const ComplexScalars&)>& fn) {
  const Elements elements(operands);
  return operands[0].builder->compute(elements.shape(), [&](const Index& i) {
    const Expr x = fn(elements.at(i));
    return isFloat(x.dtype()) ? cast(x, elements.dtype()) : x;
  });
}

Tensor magnitudes(const Tensor& z) {
  const Tensor pairs = pairsOf(z);
  return z.builder->compute(z.shape, [&](const Index& i) {
    const auto part = [&](int which) { return widen(pairs(concat(i, {which}))); };
    return cast(complex::abs({part(0), part(1)}), z.dtype);
  });
}

Tensor fromParts(const Tensor& real, const Tensor& imaginary) {
  Builder& builder = *real.builder;
  const Shape shape = broadcastShapes(builder, {real.shape, imaginary.shape});
  return fromPairs(builder.compute(concat(shape, {2}), [&](const Index& i) {
    const Index at = without(i, shape.size());
    return Complex{real.broadcast(at), cast(imaginary.broadcast(at), real.dtype)}.part(i.back());
  }));
}

}  // namespace aotc::lowering
