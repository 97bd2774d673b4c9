#include "lowering/direct.h"

#include <algorithm>

#include "lowering/epilogue.h"
#include "lowering/ops/copies.h"

namespace aotc::lowering {
namespace {

constexpr int64_t kWidestWrittenOut = 9;

}  // namespace

bool multipliesMatrices(const prim::Product& product) {
  return !product.window && product.extents[product.columns].bounds().max > 1 &&
         product.extents.back().bounds().max > 1;
}

Matmul::Matmul(Builder& builder, const Node& node)
    : product(node.as<prim::Product>()),
      lhs(builder.tensor(product.lhs.element->source)),
      batch(sliceOf(product.extents, 0, product.batch.size())),
      rows(sliceOf(product.extents, batch.size(), product.columns)),
      columns(product.extents[product.columns]),
      depth(product.extents.back()) {}

Expr Matmul::rhs(const Index& index) const {
  const Index outer = concat(sliceOf(index, 0, batch.size()), Index(rows.size()));
  return at(product.rhs.element, product.extents, concat(outer, {index.back(), index.end()[-2]}));
}

ElementFn Matmul::direct() const {
  return [this](const Index& i) {
    return reduce(Op::Add, {depth}, [&](const Index& k) {
      return at(product.lhs.element * product.rhs.element, product.extents, concat(i, k));
    });
  };
}

Convolution::Convolution(Builder& builder, const Node& node)
    : builder(builder),
      product(node.as<prim::Product>()),
      input(builder.tensor(product.lhs.element->source)),
      weight(builder.tensor(product.rhs.element->source)),
      stride(product.window.value().stride),
      padding(product.window.value().padding),
      dilation(product.window.value().dilation),
      groups(product.window.value().groups),
      kernel(spatial(weight.shape)),
      places(spatial(builder.graph()[node.results[0]].shape)),
      inputsPerGroup(weight.size(1)),
      outputsPerGroup(floorDiv(weight.size(0), groups)) {}

Order Convolution::channelsLast(const Shape& shape) {
  Order order = rowMajor(shape.size());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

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
  Order outputsLast = rowMajor(weight.rank());
  std::ranges::rotate(outputsLast, outputsLast.begin() + 1);
  const Tensor taps =
      builder.stored(weight.shape, outputsLast, [&](const Index& i) { return weight(i); });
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

void finish(Builder& builder, const Node& node, const ElementFn& sum) {
  define(builder, node, [&](const Index& i) { return finished(node.as<prim::Product>(), sum(i)); });
}

}  // namespace aotc::lowering
