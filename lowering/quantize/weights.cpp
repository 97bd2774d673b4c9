#include "lowering/quantize/weights.h"

#include <cfloat>
#include <cmath>

#include "ir/float8.h"
#include "lowering/ops/float8.h"
#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;
using Element = std::function<Expr(const Sym&)>;

constexpr int kBlock = BitPlanes::kCodes;

Expr real(const Sym& number) { return cast(indexValue(number), F32); }

/// The greatest magnitude in a column of `element`, which has this shape.
Expr peakOf(const Shape& shape, const ElementFn& element, int columns, const Sym& column) {
  const auto bits = [&](const Index& k) {
    return bitcast(abs(element(with(k, columns, column))), I32);
  };
  return bitcast(maximum(reduce(Op::Max, with(shape, columns, 1), bits), 0), F32);
}

/// `scale`, but never 0, for a column with this peak.
Expr scaleFor(const Weights& weights, const Expr& peak, const Expr& scale) {
  return weights.builder->check(
      peak < HUGE_VAL, maximum(scale, FLT_MIN),
      fmt::format("the weight '{}' has a value that is not finite, and cannot be quantized; name "
                  "its module with --keep-float32",
                  weights.name));
}

/// A block's `CompactTerms`. The codes' range is tried with each of its ends at a few places near
/// the block's extremes. That finds a fifth less squared error than spanning those does, and as
/// little as least squares would from a dozen starts.
Expr searchBlock(int bits, const Element& weight, const Element& importance) {
  constexpr int kPlaces = 4;
  const CompactTerms terms{bits};
  const int top = (1 << bits) - 1;
  const auto extreme = [&](Op op) {
    return apply(op, reduce(op, {kBlock}, [&](const Index& k) { return weight(k[0]); }), 0);
  };
  const Expr least = extreme(Op::Min);
  const Expr greatest = extreme(Op::Max);
  const Expr best = reduce(Op::Min, {kPlaces * kPlaces}, [&](const Index& trial) {
    // In steps, how far the extremes lie beyond the ends.
    const Expr below = real(floorDiv(trial[0], kPlaces)) * 0.25 - 0.2;
    const Expr above = real(mod(trial[0], kPlaces)) * 0.25 - 0.2;
    const Expr wanted = (greatest - least) / (below + above + top);
    const Expr both = terms.nearest(wanted, least + wanted * (below + top / 2.0));
    const Expr scale = CompactTerms::scale(both);
    const Expr error = reduce(Op::Add, {kBlock}, [&](const Index& k) {
      const Expr steps = weight(k[0]) * (1 / scale) + terms.zero(both);
      const Expr off = clamp(round(steps), 0, top) - steps;
      return off * off * importance(k[0]);
    });
    // The bits of a positive float are in its order.
    return (bitcast(error * scale * scale, I32) & -0x10000) | cast(both, I32);
  });
  return cast(best, U16);
}

}  // namespace

Quantization roundToBytes(const Weights& weights, int columns, std::optional<int> pairs) {
  Builder& builder = *weights.builder;
  const Shape& shape = weights.shape;
  const Shape block = with(Shape(shape.size()), columns, 1);
  const Tensor scales = builder.compute(blocksOf(shape, block), [&](const Index& i) {
    Expr peak = peakOf(shape, weights.element, columns, i[columns]);
    if (pairs) {
      // Rounding adds at most 1 to a pair's sum.
      const auto sumOfPair = [&](const Index& k) {
        return select(condition(equal(mod(k[*pairs], 2), 0)),
                      weights.element(k) + weights.element(with(k, *pairs, k[*pairs] + 1)), 0);
      };
      const Shape starts = with(shape, *pairs, shape[*pairs] - 1);
      peak = maximum(peak, peakOf(starts, sumOfPair, columns, i[columns]));
    }
    return scaleFor(weights, peak, peak / kGreatestInt8);
  });
  const Tensor codes = builder.compute(shape, [&](const Index& i) {
    const Expr steps = round(weights.element(i) / scales.broadcast(i));
    return cast(clamp(steps, -kGreatestInt8, kGreatestInt8), I8);
  });
  return {.codes = codes.value,
          .scales = scales.value,
          .block = block,
          .boundsPairs = pairs.has_value()};
}

Quantization roundToFloat8(const Weights& weights) {
  Builder& builder = *weights.builder;
  const Tensor scales = builder.compute({1, weights.shape[1]}, [&](const Index& i) {
    const Expr peak = peakOf(weights.shape, weights.element, 1, i[1]);
    return scaleFor(weights, peak, peak / kGreatestFloat8);
  });
  const Tensor codes = builder.compute(weights.shape, [&](const Index& i) {
    const Expr number = weights.element(i) / scales.broadcast(i) * 0x1p8;
    return NarrowFloats{8}.half(toFloat8(number, ir::kFloat8E4M3));
  });
  return {.codes = codes.value, .scales = scales.value, .block = {0, 1}};
}

Rounded roundToBlocks(const Weights& weights, int bits, const std::optional<Tensor>& importance) {
  Builder& builder = *weights.builder;
  const Shape& shape = weights.shape;
  // With this, no block needs a scale of 1 or more.
  const Tensor columnScales = builder.compute({shape[1]}, [&](const Index& i) {
    const Expr peak = peakOf(shape, weights.element, 1, i[0]);
    return scaleFor(weights, peak, peak * (2.25 / (1 << bits)));
  });
  const Tensor scaled = builder.stored(shape, {1, 0}, [&](const Index& i) {
    return weights.element(i) * (1 / columnScales({i[1]}));
  });
  const Shape block = {kBlock, 1};
  const Tensor terms = builder.stored(blocksOf(shape, block), {1, 0}, [&](const Index& i) {
    // The last weight fills what is left of its block.
    const auto row = [&](const Sym& k) { return min(i[0] * kBlock + k, shape[0] - 1); };
    return searchBlock(
        bits, [&](const Sym& k) { return scaled({row(k), i[1]}); },
        [&](const Sym& k) { return importance ? (*importance)({row(k)}) : constant(F32, 1); });
  });
  const Tensor codes = builder.stored(shape, {1, 0}, [&](const Index& i) {
    const Expr both = terms({floorDiv(i[0], kBlock), i[1]});
    const Expr steps = scaled(i) * (1 / CompactTerms::scale(both)) + CompactTerms{bits}.zero(both);
    return cast(clamp(round(steps), 0, (1 << bits) - 1), U8);
  });
  return {{.codes = codes.value, .scales = terms.value, .block = block, .bits = bits},
          columnScales};
}

Tensor meansOfRows(const Weights& weights) {
  return weights.builder->compute({weights.shape[0]}, [&](const Index& i) {
    const Expr share = 1 / real(weights.shape[1]);
    return reduce(Op::Add, {weights.shape[1]},
                  [&](const Index& k) { return weights.element({i[0], k[0]}) * share; });
  });
}

Tensor sizesOfRows(const Weights& weights) {
  // Rows further apart than this would cost the activations more than the weights gain.
  constexpr double kMostRatio = 32;
  Builder& builder = *weights.builder;
  const Sym rows = weights.shape[0];
  const Sym columns = weights.shape[1];
  // Each column has its own scale, so each counts alike here.
  const Tensor inverseSizes = builder.compute({columns}, [&](const Index& i) {
    const auto part = [&](const Index& k) {
      return abs(weights.element({k[0], i[0]})) * (1 / real(rows));
    };
    return 1 / maximum(reduce(Op::Add, {rows}, part), FLT_MIN);
  });
  const Tensor squares = builder.compute({rows}, [&](const Index& i) {
    return reduce(Op::Add, {columns}, [&](const Index& k) {
      const Expr relative = weights.element({i[0], k[0]}) * inverseSizes(k);
      return relative * relative;
    });
  });
  return builder.compute({rows}, [&](const Index& i) {
    const Expr mean = maximum(reduce(Op::Add, {rows}, squares) / real(rows), FLT_MIN);
    return clamp(sqrt(squares(i) / mean), 1 / kMostRatio, kMostRatio);
  });
}

}  // namespace aotc::lowering
