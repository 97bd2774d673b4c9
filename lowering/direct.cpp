#include "lowering/direct.h"

#include <algorithm>

#include "lowering/ops/copies.h"

namespace aotc::lowering {
namespace {

constexpr int64_t kWidestWrittenOut = 9;

}  // namespace

Convolution::Convolution(Builder& builder, const Node& node)
    : builder(builder),
      node(node),
      input(builder.tensor(node.arg("input").get<Value>())),
      weight(builder.tensor(node.arg("weight").get<Value>())),
      stride(symsOf(node.arg("stride"))),
      padding(symsOf(node.arg("padding"))),
      dilation(symsOf(node.arg("dilation"))),
      groups(node.arg("groups").get<Sym>()),
      kernel(spatial(weight.shape)),
      places(spatial(builder.graph()[node.results[0]].shape)),
      inputsPerGroup(weight.size(1)),
      outputsPerGroup(floorDiv(weight.size(0), groups)) {}

Index Convolution::tap(const Index& place, const Index& offset) const {
  Index at;
  for (size_t d = 0; d < place.size(); ++d)
    at.push_back(place[d] * stride[d] + offset[d] * dilation[d]);
  return at;
}

Index Convolution::unpadded(const Sym& image, const Sym& channel, Index at) const {
  for (size_t d = 0; d < at.size(); ++d) at[d] = at[d] - padding[d];
  return concat({image, channel}, at);
}

ElementFn Convolution::direct() const {
  Order channelsLast = rowMajor(weight.rank());
  std::ranges::rotate(channelsLast, channelsLast.begin() + 1);
  const Tensor taps =
      builder.stored(weight.shape, channelsLast, [&](const Index& i) { return weight(i); });
  return [this, taps](const Index& i) {
    const Shape window = sliceOf(taps.shape, 1, taps.shape.size());
    const auto placeOf = [&](const Index& k) {
      const Sym channel = floorDiv(i[1], outputsPerGroup) * inputsPerGroup + k[0];
      return unpadded(i[0], channel, tap(spatial(i), without(k, 0)));
    };
    const int64_t width = window.back().bounds().max;
    if (!window.back().constant() || width > kWidestWrittenOut) {
      return reduce(Op::Add, window, [&](const Index& k) {
        return guarded(isInside(input, placeOf(k), 2), input(placeOf(k)) * taps(concat({i[1]}, k)),
                       0);
      });
    }
    // With a row of the window written out, neighbouring results can share its loads.
    return reduce(Op::Add, without(window, window.size() - 1), [&](const Index& row) {
      std::optional<Expr> sum;
      Sym rowIsInside = 1;
      for (int64_t column = 0; column < width; ++column) {
        const Index k = concat(row, {column});
        const Index place = placeOf(k);
        const Expr term = guarded(isInside(input, place, place.size() - 1), input(place), 0) *
                          taps(concat({i[1]}, k));
        sum = sum ? *sum + term : term;
        if (column == 0) rowIsInside = isInside(input, without(place, place.size() - 1), 2);
      }
      return guarded(rowIsInside, sum.value(), 0);
    });
  };
}

void Convolution::finish(const ElementFn& sum) const {
  const Arg& bias = node.arg("bias");
  define(builder, node, [&](const Index& i) {
    return bias.isNone() ? sum(i) : sum(i) + builder.tensor(bias.get<Value>())({i[1]});
  });
}

void multiplyDirectly(Builder& builder, const Node& node) {
  const Tensor a = builder.tensor(node.arg("lhs").get<Value>());
  const Tensor b = builder.tensor(node.arg("rhs").get<Value>());
  define(builder, node, [&](const Index& i) {
    return reduce(Op::Add, {a.size(-1)}, [&](const Index& k) {
      return a(with(i, i.size() - 1, k[0])) *
             b(concat(sliceOf(i, 0, b.shape.size() - 2), {k[0], i.back()}));
    });
  });
}

}  // namespace aotc::lowering
