#include "lowering/ops/quantization.h"

#include <cmath>

#include "ir/float8.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/float8.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

bool isNarrow(const Levels& levels, DType dtype) {
  return isInteger(dtype) && byteSize(dtype) == 1 && levels.steps() < 128;
}

}  // namespace

Levels Levels::of(DType dtype) {
  if (ir::isFloat8(dtype)) return {-largestFloat8(dtype), largestFloat8(dtype)};
  if (!isInteger(dtype)) throw Unsupported("{} is not a dtype to quantize to", name(dtype));
  const double count = std::ldexp(1, 8 * byteSize(dtype));
  return isSigned(dtype) ? Levels{-count / 2, count / 2 - 1} : Levels{0, count - 1};
}

Levels Levels::stated(const Call& call, DType dtype) {
  const Levels levels{call.has("quant_min") ? call.real("quant_min") : of(dtype).min,
                      call.has("quant_max") ? call.real("quant_max") : of(dtype).max};
  if (levels.min > levels.max) throw Unsupported("'quant_min' is greater than 'quant_max'");
  if (isInteger(dtype) && (levels.min < of(dtype).min || levels.max > of(dtype).max)) {
    throw Unsupported("{} does not hold the range from {} to {}", name(dtype), levels.min,
                      levels.max);
  }
  return levels;
}

Blocks::Blocks(const Tensor& x, Shape block) : builder_(x.builder), block_(std::move(block)) {
  if (block_.size() != x.shape.size()) {
    throw Unsupported("a block has {} sizes, for a tensor of rank {}", block_.size(), x.rank());
  }
  for (int d = 0; d < x.rank(); ++d) {
    if (block_[d] == x.shape[d]) {
      counts_.emplace_back(1);
      continue;
    }
    builder_->require(less(0, block_[d]), "a block has a size of {0}", block_[d]);
    counts_.push_back(floorDiv(x.shape[d], block_[d]));
    builder_->require(equal(counts_[d] * block_[d], x.shape[d]),
                      "a size of {0} is not a multiple of the block's, {1}", x.shape[d], block_[d]);
  }
}

Blocks Blocks::channels(const Tensor& x, int64_t dim) {
  return x.shape.empty() ? whole(x) : Blocks(x, with(x.shape, x.axis(dim), 1));
}

Blocks Blocks::groups(const Tensor& x, const Sym& length) {
  return x.shape.empty() ? whole(x) : Blocks(x, with(Shape(x.rank(), 1), x.rank() - 1, length));
}

Shape Blocks::countsOfDivided() const {
  Shape counts;
  for (size_t d = 0; d < counts_.size(); ++d) {
    if (counts_[d] != 1 || block_[d] == 1) counts.push_back(counts_[d]);
  }
  return counts;
}

ElementFn Blocks::spread(const Tensor& values) const {
  builder_->require(equal(values.numel(), product(counts_)),
                    "there are {0} scales or zero points, where {1} are needed", values.numel(),
                    product(counts_));
  if (values.numel() == 1) return [values](const Index&) { return values(Index(values.rank())); };
  const Tensor grid = values.shape == counts_ ? values : reshape(values, counts_);
  return [grid, block = block_](Index i) {
    for (size_t d = 0; d < i.size(); ++d) i[d] = grid.shape[d] == 1 ? 0 : floorDiv(i[d], block[d]);
    return grid(i);
  };
}

ElementFn Blocks::spread(const std::optional<Tensor>& values) const {
  return values ? spread(*values) : ElementFn();
}

Tensor Blocks::reduce(Op combine, const ElementFn& element) const {
  Shape extents = block_;
  std::erase(extents, 1);
  return builder_->compute(counts_, [&](const Index& block) {
    const auto elementAt = [&](const Index& within) {
      Index i;
      for (size_t d = 0, next = 0; d < block.size(); ++d) {
        i.push_back(block[d] * block_[d] + (block_[d] == 1 ? 0 : within[next++]));
      }
      return widen(element(i));
    };
    return extents.empty() ? elementAt({}) : ir::reduce(combine, extents, elementAt);
  });
}

Span Blocks::spanOf(const Tensor& x) const {
  return {map({reduce(Op::Min, x)}, [](const Scalars& e) { return minimum(e[0], 0); }),
          map({reduce(Op::Max, x)}, [](const Scalars& e) { return maximum(e[0], 0); })};
}

Expr roundedTo(const Expr& x, DType dtype) { return widen(cast(x, dtype)); }

Tensor reciprocalOf(const Tensor& scale) {
  if (scale.number && (*scale.number)->op == Op::Constant) {
    return scale.builder->number(constant(DType::F64, 1 / cast(*scale.number, DType::F64)->real));
  }
  const DType dtype = floatType(scale.dtype);
  return map({scale}, [&](const Scalars& e) { return cast(1 / roundedTo(e[0], dtype), dtype); });
}

Expr levelOf(const Expr& x, const Expr& reciprocal, const Expr& zero, ZeroAdded order) {
  const DType scaledType = promoteTypes(x.dtype(), reciprocal.dtype());
  const DType dtype = promoteTypes(scaledType, zero.dtype());
  const Expr scaled =
      roundedTo(roundedTo(x, scaledType) * roundedTo(reciprocal, scaledType), scaledType);
  const auto shifted = [&](const Expr& y) {
    const bool isZero = zero->op == Op::Constant && cast(zero, DType::F64)->real == 0;
    return isZero ? y : roundedTo(cast(y, mathType(dtype)) + roundedTo(zero, dtype), dtype);
  };
  return order == ZeroAdded::AfterRounding ? shifted(round(scaled)) : round(shifted(scaled));
}

Tensor quantize(const Tensor& like, const ElementFn& level, const Levels& levels, DType dtype) {
  return like.builder->compute(like.shape, [&](const Index& i) {
    const Expr clamped = clamp(level(i), levels.min, levels.max);
    // Left to itself, a cast to an unsigned dtype goes through i64, which few vector units have.
    const bool fitsI32 = isInteger(dtype) && byteSize(dtype) < 4;
    return cast(fitsI32 ? cast(clamped, DType::I32) : clamped, dtype);
  });
}

Tensor dequantize(const Tensor& like, const ElementFn& q, const ElementFn& scale,
                  const ElementFn& zero, DType dtype) {
  const DType math = dtype == DType::F64 ? DType::F64 : DType::F32;
  return like.builder->compute(like.shape, [&](const Index& i) {
    const Expr level = cast(q(i), math);
    return cast((zero ? level - cast(zero(i), math) : level) * cast(scale(i), math), dtype);
  });
}

Expr knownWithin(const Expr& q, const Levels& levels) {
  return isNarrow(levels, q.dtype()) ? clamp(q, levels.min, levels.max) : q;
}

ElementFn checkedWithin(const Tensor& q, const Levels& levels) {
  if (!isNarrow(levels, q.dtype)) return q;
  return [=](const Index& i) {
    const Expr checked =
        q.builder->check((q(i) >= levels.min) & (q(i) <= levels.max), q(i),
                         fmt::format("a quantized element is outside its stated range, {} to {}",
                                     levels.min, levels.max));
    return knownWithin(checked, levels);
  };
}

std::optional<DType> statedType(const Call& call, std::string_view name) {
  if (!call.has(name)) return std::nullopt;
  const auto* dtype = call.arg(name).getIf<DType>();
  if (dtype == nullptr) throw Unsupported("'{}' must be a dtype", name);
  return *dtype;
}

}  // namespace aotc::lowering
