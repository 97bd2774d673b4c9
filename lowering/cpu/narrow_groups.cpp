#include "lowering/cpu/narrow_groups.h"

#include "lowering/ops/copies.h"

namespace aotc::lowering {
namespace {

constexpr int64_t kFewestGroups = 8;
constexpr int64_t kMostOutputs = 8;
constexpr int64_t kWidestWindow = 9;

}  // namespace

bool hasNarrowGroups(const Convolution& c) {
  return c.groups.constant() >= kFewestGroups && c.outputsPerGroup.bounds().max <= kMostOutputs &&
         c.inputsPerGroup * c.outputsPerGroup != 1 && c.kernel.back().constant() &&
         c.kernel.back().hint() <= kWidestWindow;
}

// The groups come last in each tensor, and just before them the dimension along which neighbouring
// windows share their loads.
ElementFn convolveAcrossGroups(const Convolution& c) {
  const size_t dims = c.kernel.size();
  const auto store = [&](const Shape& shape, const ElementFn& element) {
    return c.builder.stored(shape, rowMajor(shape.size()), element);
  };
  Shape reach;
  for (size_t d = 0; d < dims; ++d) reach.push_back(c.reach(d));

  const Tensor image = store(
      concat(concat({c.input.size(0)}, reach), {c.inputsPerGroup, c.groups}), [&](const Index& i) {
        const Sym channel = i.back() * c.inputsPerGroup + i[dims + 1];
        return paddedElement(c.input, c.unpadded(i[0], channel, sliceOf(i, 1, dims + 1)), 2,
                             constant(c.input.dtype, 0));
      });
  const Shape window = concat({c.inputsPerGroup}, c.kernel);
  const Tensor taps =
      store(concat(concat({c.outputsPerGroup}, window), {c.groups}), [&](const Index& i) {
        const Sym channel = i.back() * c.outputsPerGroup + i[0];
        return c.weight(concat({channel}, sliceOf(i, 1, dims + 2)));
      });

  const auto arranged = [dims](const Sym& item, const Index& place, const Sym& output,
                               const Sym& group) {
    return concat(concat({item}, inserted(place, dims - 1, output)), {group});
  };
  const Shape shape = arranged(c.input.size(0), c.places, c.outputsPerGroup, c.groups);
  const Tensor sums = store(shape, [&](const Index& i) {
    const Index place = without(sliceOf(i, 1, dims + 2), dims - 1);
    return reduce(Op::Add, without(window, dims), [&](const Index& row) {
      std::optional<Expr> sum;
      for (int64_t column = 0; column < c.kernel.back().hint(); ++column) {
        const Index k = concat(row, {column});
        const Expr term =
            image(concat(concat({i[0]}, c.tap(place, without(k, 0))), {k[0], i.back()})) *
            taps(concat(concat({i[dims]}, k), {i.back()}));
        sum = sum ? *sum + term : term;
      }
      return sum.value();
    });
  });

  const Shape channels = {c.groups, c.outputsPerGroup};
  const Tensor result =
      store(concat(concat({c.input.size(0)}, c.places), {product(channels)}), [&](const Index& i) {
        const Index own = unflatten(i.back(), channels);
        return sums(arranged(i[0], sliceOf(i, 1, dims + 1), own[1], own[0]));
      });
  return [result](const Index& i) {
    return result(concat(concat({i[0]}, Convolution::spatial(i)), {i[1]}));
  };
}

}  // namespace aotc::lowering
