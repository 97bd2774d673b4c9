#include "lowering/cuda/quantized.h"

#include <algorithm>

#include "lowering/direct.h"
#include "lowering/quantize/codes.h"
#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

/// Each row reads the weights anew, from the cache.
constexpr int64_t kFewRows = 8;

/// The weights as a GPU holds them: each column's side by side.
class Packed {
 public:
  Packed(Builder& builder, const Quantization& quantization)
      : weights_(builder, quantization), planes_{quantization.bits} {
    const Tensor& codes = weights_.tensor();
    const Sym depth = codes.size(0);
    // Halves are read where they lie, since they may be a table too.
    if (planes_.bits == 16) return;
    if (planes_.bits == 8 && weights_.areNarrowFloats()) {
      bytes_ =
          builder.stored(codes.shape, {1, 0}, [&](const Index& i) { return weights_.encoded(i); });
      return;
    }
    if (planes_.bits == 8) {
      // Any copy would be one more beside the codes that a tied table is read from.
      const bool isStored = builder.graph()[codes.value].traced.has_value();
      if (!isStored) builder.graph()[codes.value].order = {1, 0};
      return;
    }
    const Shape shape = {codes.size(1), ceilDiv(depth, BitPlanes::kCodes), planes_.bits};
    words_ = builder.stored(shape, {0, 1, 2}, [&](const Index& i) {
      return planes_.word(i[2], [&](const Sym& k) {
        return weights_.encoded({min(i[1] * BitPlanes::kCodes + k, depth - 1), i[0]});
      });
    });
  }

  /// How many neighbours have their low bits in one element.
  int perElement() const { return words_ ? 8 : 1; }

  /// An f32, which still lacks its column's scale if it has one.
  Expr operator()(const Sym& depth, const Sym& column) const {
    const Index at = {depth, column};
    const auto word = [&](const Sym& which) {
      return words_.value()({column, floorDiv(depth, BitPlanes::kCodes), which});
    };
    const Expr code = weights_.decoded(words_ ? planes_.code(mod(depth, BitPlanes::kCodes), word)
                                              : bytes_.value_or(weights_.tensor())(at));
    if (weights_.variesAlong(0)) return weights_.valueOf(code, at);
    return weights_.hasZeros() ? cast(code, DType::F32) - weights_.zero(at)
                               : cast(code, DType::F32);
  }

  Expr scaled(const Expr& sum, const Sym& column) const {
    return weights_.variesAlong(0) ? sum : sum * weights_.scale({0, column});
  }

 private:
  Codes weights_;
  BitPlanes planes_;
  std::optional<Tensor> words_;
  std::optional<Tensor> bytes_;
};

}  // namespace

void selectCudaQuantized(Builder& builder, const Node& node, int64_t groups) {
  const auto& matmul = node.as<prim::Product>();
  const Packed right(builder, matmul.rhs.quantization.value());
  const Tensor left = builder.tensor(matmul.lhs.element->source);
  const Shape rows = without(left.shape, left.rank() - 1);
  const Sym depth = left.size(-1);

  if (product(rows).bounds().max <= std::max(kFewRows, groups)) {
    return finish(builder, node, [&](const Index& i) {
      const auto terms = [&](const Index& element) {
        std::optional<Expr> sum;
        for (int j = 0; j < right.perElement(); ++j) {
          const Sym k = element[0] * right.perElement() + j;
          const Expr term =
              guarded(less(k, depth), left(with(i, rows.size(), k)) * right(k, i.back()), 0);
          sum = sum ? *sum + term : term;
        }
        return sum.value();
      };
      return right.scaled(reduce(Op::Add, {ceilDiv(depth, right.perElement())}, terms), i.back());
    });
  }
  const Shape extents = {product(rows), matmul.extents[matmul.columns], depth};
  const Index v = indexOver(extents);
  const DType dtype = matmul.rhs.dtype;
  const prim::Product tiled{
      .extents = extents,
      .rank = 2,
      .columns = 1,
      .lhs = {cast(left(concat(unflatten(v[0], rows), {v[2]})), dtype), dtype},
      .rhs = {cast(right(v[2], v[1]), dtype), dtype},
      .method = prim::Product::Method::Tiled};
  const Tensor sums = builder.emit(tiled, DType::F32, without(extents, 2));
  finish(builder, node, [&](const Index& i) {
    return right.scaled(sums({flatten(without(i, rows.size()), rows), i.back()}), i.back());
  });
}

}  // namespace aotc::lowering
