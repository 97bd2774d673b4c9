#include "lowering/ops/filters.h"

#include <numbers>

#include "lowering/ops/sampling.h"

namespace aotc::lowering {
namespace {

/// Stretches `curve`, which is 0 beyond `radius`, to cover all that a result stands for.
Filter antialiasing(const Resize& resize, int64_t radius,
                    const std::function<Expr(const Expr&)>& curve) {
  Builder& builder = *resize.builder;
  const Sym taps = min(2 * radius * resize.longestStep() + 1, resize.from);
  const Expr stretch = maximum(resize.step(), 1);
  const Expr reach = stretch * static_cast<double>(radius);
  const auto center = [&](const Sym& result) {
    return resize.step() * (resize.real(result) + 0.5);
  };
  const Tensor first = builder.compute({resize.to}, [&](const Index& i) {
    return maximum(cast(center(i[0]) - reach + 0.5, DType::I64), 0);
  });
  const Tensor counts = builder.compute({resize.to}, [&](const Index& i) {
    return minimum(cast(center(i[0]) + reach + 0.5, DType::I64), indexValue(resize.from)) -
           first(i);
  });
  const Tensor raw = builder.compute({resize.to, taps}, [&](const Index& i) {
    const Expr position = cast(first({i[0]}) + indexValue(i[1]), resize.dtype);
    return select(indexValue(i[1]) < counts({i[0]}),
                  curve(abs((position - center(i[0]) + 0.5) / stretch)), 0);
  });
  const Tensor weights = builder.compute(raw.shape, [&](const Index& i) {
    const Expr total = reduce(Op::Add, {taps}, [&](const Index& k) { return raw({i[0], k[0]}); });
    return select(eq(total, 0), raw(i), raw(i) / total);
  });
  return {first, weights, counts};
}

Expr sinc(const Expr& x) {
  const Expr angle = x * std::numbers::pi;
  return select(eq(x, 0), 1, sin(angle) / angle);
}

/// Gives the taps that repeat an edge to the one that lies on it.
Filter foldEdges(const Filter& filter, const Resize& resize) {
  const auto clamped = [&](const Sym& result, const Sym& tap) {
    return clamp(filter.first({result}) + indexValue(tap), 0, indexValue(resize.from - 1));
  };
  const Tensor first =
      resize.builder->compute({resize.to}, [&](const Index& i) { return clamped(i[0], 0); });
  return {first, resize.builder->compute(filter.weights.shape, [&](const Index& i) {
            return reduce(Op::Add, {filter.weights.size(1)}, [&](const Index& k) {
              return select(eq(clamped(i[0], k[0]), first({i[0]}) + indexValue(i[1])),
                            filter.weights({i[0], k[0]}), 0);
            });
          })};
}

}  // namespace

Filter linearFilter(const Resize& resize) {
  const auto source = [&](const Sym& result) {
    return select(condition(equal(resize.from, resize.to)), resize.real(result),
                  maximum(resize.source(result), 0));
  };
  const Tensor first = resize.builder->compute({resize.to}, [&](const Index& i) {
    return minimum(cast(source(i[0]), DType::I64), indexValue(resize.from - 1));
  });
  return {first, resize.builder->compute({resize.to, 2}, [&](const Index& i) {
            const Expr fraction = clamp(source(i[0]) - cast(first({i[0]}), resize.dtype), 0, 1);
            return select(condition(equal(i[1], 0)), 1 - fraction, fraction);
          })};
}

Filter cubicFilter(const Resize& resize) {
  const Tensor first = resize.builder->compute({resize.to}, [&](const Index& i) {
    return minimum(cast(floor(resize.source(i[0])), DType::I64), indexValue(resize.from - 1)) - 1;
  });
  return {first, resize.builder->compute({resize.to, 4}, [&](const Index& i) {
            const Expr before = cast(first({i[0]}) + 1, resize.dtype);
            const Expr fraction = clamp(resize.source(i[0]) - before, 0, 1);
            return cubicWeight(abs(fraction - resize.real(i[1] - 1)), kCubicSharpness);
          })};
}

Filter antialiasedLinearFilter(const Resize& resize) {
  return antialiasing(resize, 1, [](const Expr& x) { return maximum(1 - x, 0); });
}

Filter antialiasedCubicFilter(const Resize& resize) {
  return antialiasing(resize, 2, [](const Expr& x) { return cubicWeight(x, -0.5); });
}

Filter lanczosFilter(const Resize& resize) {
  return antialiasing(resize, 3,
                      [](const Expr& x) { return select(x < 3, sinc(x) * sinc(x / 3), 0); });
}

Filter areaFilter(const Resize& resize) {
  Resize exact = resize;
  exact.dtype = DType::F64;
  Builder& builder = *resize.builder;
  const Expr density = resize.factor ? constant(DType::F64, *resize.factor)
                                     : exact.real(resize.to) / exact.real(resize.from);
  const auto start = [&](const Sym& result) { return exact.real(result) * (1 / density); };
  const Tensor first =
      builder.compute({resize.to}, [&](const Index& i) { return cast(start(i[0]), DType::I64); });
  const Sym taps = resize.longestStep() + 1;
  const Tensor weights = builder.compute({resize.to, taps}, [&](const Index& i) {
    // Shrinking averages what a result covers, less any slivers. Growing blends two neighbours.
    constexpr double kSliver = 1e-3;
    const Expr position = cast(first({i[0]}) + indexValue(i[1]), DType::F64);
    const Expr end = minimum(start(i[0]) + 1 / density, exact.real(resize.from));
    const Expr overlap = minimum(end, position + 1) - maximum(start(i[0]), position);
    const Expr covered = select(overlap > kSliver, overlap / (end - start(i[0])), 0);
    const Expr excess = exact.real(i[0] + 1) - cast(first({i[0]}) + 1, DType::F64) * density;
    const Expr fraction = select(excess <= 0, 0, excess - floor(excess));
    const Expr blended = select(condition(equal(i[1], 0)), 1 - fraction,
                                select(condition(equal(i[1], 1)), fraction, 0));
    return cast(select(condition(resize.onlyShrinks), covered, blended), resize.dtype);
  });
  const Tensor counts = builder.compute({resize.to}, [&](const Index& i) {
    return reduce(Op::Max, {taps}, [&](const Index& k) {
      return select(eq(weights({i[0], k[0]}), 0), 0, indexValue(k[0] + 1));
    });
  });
  return {first, weights, counts};
}

FixedPointFilter toFixedPoint(const Filter& filter, const Resize& resize) {
  constexpr int64_t kMostBits = 22;
  constexpr double kLimit = 1 << 15;
  Filter fixed = filter.counts ? filter : foldEdges(filter, resize);
  const Tensor real = fixed.weights;
  const auto unit = [](const Expr& bits) { return cast(1 << bits, DType::F64); };
  const Tensor largest =
      resize.builder->compute({}, [&](const Index&) { return reduce(Op::Max, real.shape, real); });
  const Tensor bits = resize.builder->compute({}, [&](const Index&) {
    return reduce(Op::Add, {kMostBits}, [&](const Index& k) {
      return cast(largest({}) * unit(indexValue(k[0] + 1)) + 0.5 < kLimit, DType::I32);
    });
  });
  fixed.weights = resize.builder->compute(real.shape, [&](const Index& i) {
    return cast(real(i) * unit(bits({})) + copySign(constant(DType::F64, 0.5), real(i)),
                DType::I32);
  });
  return {fixed, bits({})};
}

}  // namespace aotc::lowering
