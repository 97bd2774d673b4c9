// The gradients of padding and resizing. Both are separable, so each is taken one dimension at a
// time.
#include <bit>

#include "lowering/ops/copies.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/filters.h"
#include "lowering/ops/gradients/operators.h"
#include "lowering/ops/sampling.h"

namespace aotc::lowering::gradients {
namespace {

/// Adds to each element what arrives at its copies. Padding may be negative.
Tensor unpadAlong(const Tensor& gradient, int axis, const Sym& size, const Sym& before,
                  const Sym& after, bool reflects) {
  gradient.builder->require(equal(gradient.shape[axis], before + size + after),
                            "the gradient has a size of {0} instead of {1}", gradient.shape[axis],
                            before + size + after);
  return gradient.builder->compute(with(gradient.shape, axis, size), [&](const Index& i) {
    const auto at = [&](const Sym& position) {
      const Sym padded = before + position;
      const Sym isInside = both(lessEqual(0, padded), less(padded, gradient.shape[axis]));
      return guarded(isInside, gradient(with(i, axis, padded)), 0);
    };
    const Sym& own = i[axis];
    const Sym last = size - 1;
    if (reflects) {
      return at(own) + guarded(less(0, own), at(-own), 0) +
             guarded(less(own, last), at(2 * last - own), 0);
    }
    const auto run = [&](const Sym& start, const Sym& length) {
      return reduce(Op::Add, {max(length, 0)}, [&](const Index& k) { return at(start + k[0]); });
    };
    return at(own) + guarded(equal(own, 0), run(-before, before), 0) +
           guarded(equal(own, last), run(size, after), 0);
  });
}

Tensor ofPadding(const Call& call, int dims, bool reflects) {
  const Tensor x = call.tensor("self");
  const Shape padding = call.sizes("padding", 2 * static_cast<size_t>(dims));
  Tensor gradient = convert(call.self(), mathType(x.dtype));
  for (size_t d = dims; d-- > 0;) {
    const int axis = x.axis(-1 - static_cast<int64_t>(d));
    gradient = unpadAlong(gradient, axis, x.shape[axis], padding.at(2 * d), padding.at(2 * d + 1),
                          reflects);
  }
  return convert(gradient, x.dtype);
}

/// Adds each element, by its weights, to those that the filter made it from.
Tensor spreadAlong(const Tensor& gradient, const Resize& resize, const Filter& filter) {
  const int axis = resize.axis;
  const Tensor sums = zeros(*resize.builder, with(gradient.shape, axis, resize.from), resize.dtype);
  // The tap follows its dimension in the domain.
  const auto target = [&](const Index& i) {
    return atClamped(filter.first({i[axis]}) + indexValue(i[axis + 1]), resize.from,
                     [&](const Sym& k) { return sums(with(without(i, axis + 1), axis, k)); });
  };
  const auto add = [&](const Index& i, const Expr& old) {
    const Expr share = gradient(without(i, axis + 1)) * filter.weights({i[axis], i[axis + 1]});
    if (!filter.counts) return old + share;
    return old + select(indexValue(i[axis + 1]) < (*filter.counts)({i[axis]}), share, 0);
  };
  return resize.builder->scatter(sums, inserted(gradient.shape, axis + 1, filter.weights.size(1)),
                                 target, add, false);
}

Tensor ofNearestAlong(const Tensor& gradient, const Resize& resize, bool exact) {
  Builder& builder = *resize.builder;
  const int axis = resize.axis;
  // Float arithmetic is exact for powers of two.
  const int64_t ratio = exactDiv(resize.to, resize.from).value_or(0).constant().value_or(0);
  if (std::has_single_bit(static_cast<uint64_t>(ratio)) &&
      resize.factor.value_or(static_cast<double>(ratio)) == static_cast<double>(ratio)) {
    return builder.compute(with(gradient.shape, axis, resize.from), [&](const Index& i) {
      return reduce(Op::Add, {ratio}, [&](const Index& k) {
        return gradient(with(i, axis, i[axis] * ratio + k[0]));
      });
    });
  }
  const Tensor sources = builder.compute({resize.to}, [&](const Index& i) {
    const Expr scaled = cast((resize.real(i[0]) + (exact ? 0.5 : 0)) * resize.step(), DType::I64);
    if (exact) return scaled;
    // Eager disregards a scale factor that leaves the size the same or twice as large.
    const Sym doubles = equal(resize.to, 2 * resize.from);
    return select(condition(equal(resize.to, resize.from)), indexValue(i[0]),
                  select(condition(doubles), indexValue(floorDiv(i[0], 2)), scaled));
  });
  const Tensor ones =
      builder.compute({resize.to, 1}, [&](const Index&) { return constant(resize.dtype, 1); });
  return spreadAlong(gradient, resize, {sources, ones});
}

using Reversal = std::function<Tensor(const Tensor&, const Resize&)>;

Tensor ofResizing(const Call& call, int dims, const Reversal& reverse) {
  const Tensor given = call.self();
  if (!isFloat(given.dtype)) throw Unsupported("it takes floats, not {}", name(given.dtype));
  const Shape sizes = call.sizes("input_size");
  Tensor gradient = convert(given, mathType(given.dtype));
  // The last dimension goes element by element, so it comes last, when the least is left.
  for (int d = 0; d < dims; ++d) {
    const std::string& scale = call.parameters().end()[d - dims].name;
    const Resize resize{.builder = &call.builder(),
                        .axis = d + 2,
                        .from = sizes.at(d + 2),
                        .to = given.size(d + 2),
                        .factor = call.has(scale) && call.real(scale) > 0
                                      ? std::optional(call.real(scale))
                                      : std::nullopt,
                        .alignsCorners = call.flag("align_corners"),
                        .dtype = gradient.dtype};
    call.builder().require(both(less(0, resize.from), less(0, resize.to)),
                           "cannot resize {0} elements to {1}", resize.from, resize.to);
    gradient = reverse(gradient, resize);
  }
  return convert(gradient, given.dtype);
}

}  // namespace

void addResamplingOperators(OperatorTable& ops) {
  const auto add = [&](std::string_view name, int dims, std::string_view options,
                       const Reversal& reverse) {
    ops.add(fmt::format("{}_backward (grad_output, output_size, input_size, {}{})", name, options,
                        kScaleParameters.at(dims - 1)),
            [=](const Call& c) { return ofResizing(c, dims, reverse); });
  };
  for (int dims = 1; dims <= 3; ++dims) {
    for (const bool reflects : {false, true}) {
      ops.add(fmt::format("{}_pad{}d_backward (grad_output, self, padding)",
                          reflects ? "reflection" : "replication", dims),
              [=](const Call& c) { return ofPadding(c, dims, reflects); });
    }
    for (const bool exact : {false, true}) {
      add(fmt::format("{}{}d", exact ? "_upsample_nearest_exact" : "upsample_nearest", dims), dims,
          "",
          [=](const Tensor& g, const Resize& resize) { return ofNearestAlong(g, resize, exact); });
    }
  }
  for (const FilteredResize& kind : kFilteredResizes) {
    add(kind.name, kind.dims, "align_corners, ", [=](const Tensor& g, const Resize& resize) {
      return spreadAlong(g, resize, kind.filterOf(resize));
    });
  }
}

}  // namespace aotc::lowering::gradients
