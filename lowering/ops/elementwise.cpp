#include "lowering/ops/elementwise.h"

#include <algorithm>
#include <array>

namespace aotc::lowering {
namespace {

int kindOf(DType dtype) { return (dtype != DType::Bool ? 1 : 0) + (isFloat(dtype) ? 1 : 0); }

}  // namespace

DType promoteTypes(DType a, DType b) {
  if (a == b) return a;
  if (kindOf(a) != kindOf(b)) return kindOf(a) > kindOf(b) ? a : b;
  if (byteSize(a) != byteSize(b)) return byteSize(a) > byteSize(b) ? a : b;
  if (isFloat(a)) return DType::F32;
  if (byteSize(a) == 1) return DType::I16;
  throw Unsupported("{} and {} have no common dtype", name(a), name(b));
}

DType resultType(const Tensors& operands) {
  // Tensors with dimensions, tensors without, and Python numbers.
  std::array<std::optional<DType>, 3> tiers;
  for (const Tensor& x : operands) {
    const DType dtype = x.number && isFloat(x.dtype) ? DType::F32 : x.dtype;
    std::optional<DType>& tier = tiers.at((x.shape.empty() ? 1 : 0) + (x.number ? 1 : 0));
    tier = promoteTypes(tier.value_or(dtype), dtype);
  }
  DType result = DType::Bool;
  for (const std::optional<DType>& tier : tiers) {
    if (tier && kindOf(*tier) > kindOf(result)) result = *tier;
  }
  return result;
}

Shape broadcastShapes(Builder& builder, const std::vector<Shape>& shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    if (shape.size() > result.size())
      result.insert(result.begin(), shape.size() - result.size(), 1);
    for (size_t d = 0; d < shape.size(); ++d) {
      Sym& size = result[result.size() - shape.size() + d];
      if (shape[d] == 1) continue;
      if (size != 1) {
        builder.require(equal(size, shape[d]), "sizes {0} and {1} must match", size, shape[d]);
      }
      if (size == 1 || shape[d].constant()) size = shape[d];
    }
  }
  return result;
}

Tensor map(const Tensors& operands, const ScalarFn& fn) {
  Builder& builder = *operands.at(0).builder;
  std::vector<Shape> shapes;
  for (const Tensor& x : operands) shapes.push_back(x.shape);
  return builder.compute(broadcastShapes(builder, shapes), [&](const Index& i) {
    Scalars elements;
    for (const Tensor& x : operands) elements.push_back(x.broadcast(i));
    return fn(elements);
  });
}

Tensor convert(const Tensor& x, DType dtype) {
  if (x.dtype == dtype && !x.number) return x;
  return map({x}, [&](const Scalars& e) { return cast(e[0], dtype); });
}

Tensor pointwise(const Tensors& operands, Promote promote, const ScalarFn& fn) {
  const DType common = resultType(operands);
  const DType dtype = promote == Promote::ToFloat ? floatType(common) : common;
  return map(operands, [&](Scalars elements) {
    for (size_t i = 0; i < elements.size(); ++i) {
      // In half-precision arithmetic a scalar keeps the precision of f32.
      const bool exact = operands[i].shape.empty() && promote != Promote::ToBool;
      elements[i] = widen(cast(elements[i], exact ? mathType(dtype) : dtype));
    }
    return cast(fn(elements), promote == Promote::ToBool ? DType::Bool : dtype);
  });
}

void addPointwise(OperatorTable& ops, std::string_view declaration, Promote promote,
                  const ScalarFn& fn) {
  ops.add(declaration, [=](const Call& call) {
    Tensors operands;
    for (const Parameter& parameter : call.parameters()) {
      operands.push_back(call.tensor(parameter.name));
    }
    return pointwise(operands, promote, fn);
  });
}

void addUnary(OperatorTable& ops, std::string_view names, Promote promote,
              const std::function<Expr(const Expr&)>& fn) {
  addPointwise(ops, fmt::format("{} (self)", names), promote,
               [=](const Scalars& x) { return fn(x[0]); });
}

void addBinary(OperatorTable& ops, std::string_view names, Promote promote,
               const std::function<Expr(const Expr&, const Expr&)>& fn) {
  addPointwise(ops, fmt::format("{} (self, other)", names), promote,
               [=](const Scalars& x) { return fn(x[0], x[1]); });
}

}  // namespace aotc::lowering
