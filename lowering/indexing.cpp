#include "lowering/indexing.h"

#include <algorithm>
#include <numeric>

namespace aotc::lowering {

Order rowMajor(size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order orderOf(const Shape& shape, const std::vector<Sym>& strides) {
  Order order = rowMajor(shape.size());
  Order places;
  for (const int d : order) {
    if (shape[d] != 1 && strides[d].hint() != 0) places.push_back(d);
  }
  Order sorted = places;
  std::ranges::sort(sorted, {}, [&](int d) { return std::pair(-std::abs(strides[d].hint()), d); });
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

std::vector<Sym> denseStrides(const Shape& shape, const Order& order) {
  std::vector<Sym> strides(shape.size());
  Sym stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    if (i > 0) stride = stride * shape[order[i]];
  }
  return strides;
}

Sym dot(const Index& index, const std::vector<Sym>& strides) {
  Sym total;
  for (size_t d = 0; d < index.size(); ++d) total = total + index[d] * strides.at(d);
  return total;
}

Sym flatten(const Index& index, const Shape& shape) {
  return dot(index, denseStrides(shape, rowMajor(shape.size())));
}

Index unflatten(const Sym& position, const Shape& shape) {
  return unflatten(position, shape, rowMajor(shape.size()));
}

Index unflatten(const Sym& offset, const Shape& shape, const Order& order) {
  Index index(shape.size());
  const auto outermost = std::ranges::find_if(order, [&](int d) { return shape[d] != 1; });
  Sym rest = offset;
  for (auto d = order.end(); d != outermost;) {
    --d;
    const Sym above = d == outermost ? 0 : floorDiv(rest, shape[*d]);
    index[*d] = rest - above * shape[*d];
    rest = above;
  }
  return index;
}

Sym offsetOf(const ir::Tensor& tensor, const Index& index) {
  if (tensor.order.size() == tensor.shape.size()) {
    return dot(index, denseStrides(tensor.shape, tensor.order));
  }
  if (!tensor.traced) throw InternalError("'{}' has no layout yet", tensor.name);
  return dot(index, tensor.traced->strides);
}

int64_t averageStep(const Sym& offset, const Sym& variable) {
  if (!offset.uses(variable)) return 0;
  if (const std::optional<Sym> stride = strideOf(offset, variable)) return std::abs(stride->hint());
  const int64_t last = std::max<int64_t>(extentOf(variable).hint() - 1, 1);
  const Sym atEnd = offset.rewrite([&](const ir::Atom& atom) {
    return atom.hash == variable.atom()->hash ? std::optional<Sym>(last) : std::nullopt;
  });
  return std::max<int64_t>((std::abs(atEnd.hint() - offset.hint()) + last - 1) / last, 1);
}

}  // namespace aotc::lowering
