#include "lowering/cuda/quantized.h"

#include "lowering/direct.h"

namespace aotc::lowering {
namespace {

/// Each row reads the weights anew, from the cache.
constexpr int64_t kFewRows = 8;

/// The weights as a GPU holds them: each column's side by side.
class Packed {
 public:
  Packed(Builder& builder, const QuantizedWeights& weights) : weights_(weights) {
    const Sym length = floorDiv(weights.depth(), perElement());
    packed_ = builder.stored({weights.columns(), length}, {0, 1}, [&](const Index& i) {
      if (!weights.isGrouped()) return weights.byte(i[1], i[0]);
      return weights.word(floorDiv(i[1], Int4Packing::kWordsInGroup),
                          mod(i[1], Int4Packing::kWordsInGroup), i[0]);
    });
  }

  int perElement() const { return weights_.isGrouped() ? Int4Packing::kInWord : 1; }

  /// An f32, which still lacks its column's scale if it has one.
  Expr operator()(const Sym& depth, const Sym& column) const {
    const Expr element = packed_({column, floorDiv(depth, perElement())});
    if (!weights_.isGrouped()) return cast(element, DType::F32);
    return Int4Packing::weight(weights_.header(floorDiv(depth, Int4Packing::kGroup), column),
                               element,
                               cast(indexValue(mod(depth, Int4Packing::kInWord)), DType::U32));
  }

 private:
  const QuantizedWeights& weights_;
  Tensor packed_;
};

}  // namespace

void selectCudaQuantized(Builder& builder, const Node& node, const OperandCaster& narrow) {
  const auto& matmul = node.as<prim::Product>();
  const QuantizedWeights weights(builder, matmul.rhs, narrow);
  const Packed right(builder, weights);
  const Tensor left = builder.tensor(matmul.lhs.element->source);
  const Shape rows = without(left.shape, left.rank() - 1);
  const Sym depth = left.size(-1);
  const auto scaled = [&](const Expr& sum, const Sym& column) {
    return weights.isGrouped() ? sum : sum * weights.scale(column);
  };

  if (product(rows).bounds().max <= kFewRows) {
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
      return scaled(reduce(Op::Add, {ceilDiv(depth, right.perElement())}, terms), i.back());
    });
  }
  const Shape extents = {product(rows), weights.columns(), depth};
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
    return scaled(sums({flatten(without(i, rows.size()), rows), i.back()}), i.back());
  });
}

}  // namespace aotc::lowering
