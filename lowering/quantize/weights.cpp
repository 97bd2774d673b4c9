#include "lowering/quantize/weights.h"

#include <cfloat>
#include <cmath>

#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;

constexpr int kBlock = BitPlanes::kCodes;

Expr real(const Sym& number) { return cast(indexValue(number), F32); }

/// The search for one block's scale and zero. It starts from a few scales around the one that spans
/// the block, fits a line to the codes that each gives, and keeps the best that can be stored.
class BlockSearch {
 public:
  using Element = std::function<Expr(const Sym&)>;

  BlockSearch(int bits, Element weight, Element importance)
      : terms_{bits},
        top_((1 << bits) - 1),
        weight_(std::move(weight)),
        importance_(std::move(importance)) {}

  /// As `CompactTerms`.
  Expr best() const {
    constexpr int kStarts = 12;
    const Expr found = reduce(Op::Min, {kStarts}, [&](const Index& start) {
      const Expr both = fitted(real(start[0]) * (2.5 / kStarts) + (top_ - 0.75));
      const Expr scale = CompactTerms::scale(both);
      const Expr zero = terms_.zero(both);
      const Expr error = total([&](const Expr& w) {
        const Expr off = (codeOf(w, scale, zero) - zero) * scale - w;
        return off * off;
      });
      // The bits of a positive float are in its order.
      return (bitcast(error, I32) & -0x10000) | cast(both, I32);
    });
    return cast(found, U16);
  }

  Expr codeOf(const Expr& w, const Expr& scale, const Expr& zero) const {
    return clamp(round(w * (1 / scale) + zero), 0, top_);
  }

 private:
  Expr total(const std::function<Expr(const Expr&)>& term) const {
    return reduce(Op::Add, {kBlock},
                  [&](const Index& k) { return term(weight_(k[0])) * importance_(k[0]); });
  }

  Expr fitted(const Expr& steps) const {
    const auto extreme = [&](Op op) {
      return apply(op, reduce(op, {kBlock}, [&](const Index& k) { return weight_(k[0]); }), 0);
    };
    const Expr least = extreme(Op::Min);
    const Expr first = maximum((extreme(Op::Max) - least) / steps, FLT_MIN);
    const auto code = [&](const Expr& w) {
      return codeOf(w, first, (top_ - steps) * 0.5 - least / first);
    };
    const Expr count = total([](const Expr& /*w*/) { return constant(F32, 1); });
    const Expr weights = total([](const Expr& w) { return w; });
    const Expr codes = total(code);
    const Expr spread =
        count * total([&](const Expr& w) { return code(w) * code(w); }) - codes * codes;
    const Expr slope =
        (count * total([&](const Expr& w) { return code(w) * w; }) - codes * weights) / spread;
    // Equal codes fit any line.
    const Expr scale = select((spread > count * count * 1e-3) & (slope > 0), slope, first);
    return terms_.nearest(scale, (weights - scale * codes) / count);
  }

  CompactTerms terms_;
  int top_;
  Element weight_;
  Element importance_;
};

}  // namespace

Tensor checkedFinite(const Tensor& weights, std::string_view name) {
  Builder& builder = *weights.builder;
  return builder.compute(weights.shape, [&](const Index& i) {
    return builder.check(
        abs(weights(i)) < HUGE_VAL, weights(i),
        fmt::format("the weight '{}' has a value that is not finite, and cannot be "
                    "quantized; name its module with --keep-float32",
                    name));
  });
}

Quantization roundToBytes(const Tensor& weights, int columns, std::optional<int> pairs) {
  constexpr int kGreatest = 127;
  Builder& builder = *weights.builder;
  const Shape block = with(Shape(weights.rank()), columns, 1);
  const Tensor scales = builder.compute(blocksOf(weights.shape, block), [&](const Index& i) {
    const auto peakOver = [&](const Shape& shape, const ElementFn& element) {
      return reduce(Op::Max, with(shape, columns, 1),
                    [&](const Index& k) { return abs(element(with(k, columns, i[columns]))); });
    };
    Expr peak = peakOver(weights.shape, weights);
    if (pairs) {
      // Rounding adds at most 1 to a pair's sum.
      const auto sumOfPair = [&](const Index& k) {
        return select(condition(equal(mod(k[*pairs], 2), 0)),
                      weights(k) + weights(with(k, *pairs, k[*pairs] + 1)), 0);
      };
      peak =
          maximum(peak, peakOver(with(weights.shape, *pairs, weights.size(*pairs) - 1), sumOfPair));
    }
    return maximum(peak / kGreatest, FLT_MIN);
  });
  const Tensor codes = builder.compute(weights.shape, [&](const Index& i) {
    return cast(clamp(round(weights(i) / scales.broadcast(i)), -kGreatest, kGreatest), I8);
  });
  return {.codes = codes.value,
          .scales = scales.value,
          .block = block,
          .boundsPairs = pairs.has_value()};
}

RoundedBlocks roundToBlocks(const Tensor& weights, int bits,
                            const std::function<Expr(const Sym&)>& importance) {
  Builder& builder = *weights.builder;
  const Sym depth = weights.size(0);
  // With this, no block needs a scale of 1 or more.
  const Tensor columnScales = builder.compute({weights.size(1)}, [&](const Index& i) {
    const Expr peak =
        reduce(Op::Max, {depth}, [&](const Index& k) { return abs(weights({k[0], i[0]})); });
    return maximum(peak * (3.0 / (1 << bits)), FLT_MIN);
  });
  const Tensor scaled = builder.stored(
      weights.shape, {1, 0}, [&](const Index& i) { return weights(i) / columnScales({i[1]}); });
  const auto searchOf = [&](const Sym& block, const Sym& column) {
    // The last weight fills what is left of its block.
    const auto row = [=](const Sym& k) { return min(block * kBlock + k, depth - 1); };
    return BlockSearch(
        bits, [=](const Sym& k) { return scaled({row(k), column}); },
        [=](const Sym& k) { return importance(row(k)); });
  };
  const Shape block = {kBlock, 1};
  const Tensor terms = builder.stored(blocksOf(weights.shape, block), {1, 0},
                                      [&](const Index& i) { return searchOf(i[0], i[1]).best(); });
  const Tensor codes = builder.stored(weights.shape, {1, 0}, [&](const Index& i) {
    const Expr both = terms({floorDiv(i[0], kBlock), i[1]});
    return cast(
        searchOf(0, 0).codeOf(scaled(i), CompactTerms::scale(both), CompactTerms{bits}.zero(both)),
        U8);
  });
  return {{.codes = codes.value, .scales = terms.value, .block = block, .bits = bits},
          columnScales};
}

Tensor meansOfRows(const Tensor& weights) {
  return weights.builder->compute({weights.size(0)}, [&](const Index& i) {
    const Expr share = 1 / real(weights.size(1));
    return reduce(Op::Add, {weights.size(1)},
                  [&](const Index& k) { return weights({i[0], k[0]}) * share; });
  });
}

Tensor sizesOfRows(const Tensor& weights) {
  // Rows further apart than this would cost the activations more than the weights gain.
  constexpr double kMostRatio = 32;
  Builder& builder = *weights.builder;
  const Sym rows = weights.size(0);
  const Sym columns = weights.size(1);
  // Each column has its own scale, so each counts alike here.
  const Tensor inverseSizes = builder.compute({columns}, [&](const Index& i) {
    const Expr share = 1 / real(rows);
    const auto part = [&](const Index& k) { return abs(weights({k[0], i[0]})) * share; };
    return 1 / maximum(reduce(Op::Add, {rows}, part), FLT_MIN);
  });
  const Tensor squares = builder.compute({rows}, [&](const Index& i) {
    return reduce(Op::Add, {columns}, [&](const Index& k) {
      const Expr relative = weights({i[0], k[0]}) * inverseSizes(k);
      return relative * relative;
    });
  });
  const Tensor mean = builder.compute({}, [&](const Index& /*i*/) {
    return maximum(reduce(Op::Add, {rows}, squares) / real(rows), FLT_MIN);
  });
  return builder.compute({rows}, [&](const Index& i) {
    return clamp(sqrt(squares(i) / mean({})), 1 / kMostRatio, kMostRatio);
  });
}

}  // namespace aotc::lowering
