// Between a tensor's indices and its memory.
#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// Dimensions from outermost to innermost in memory.
using Order = std::vector<int>;

Order rowMajor(size_t rank);
/// The order of a traced layout, by its example's strides. Dimensions that a stride does not place,
/// those of size 1 or stride 0, stay where they are.
Order orderOf(const Shape& shape, const std::vector<Sym>& strides);
std::vector<Sym> denseStrides(const Shape& shape, const Order& order);

Sym dot(const Index& index, const std::vector<Sym>& strides);
/// The row-major position of `index`.
Sym flatten(const Index& index, const Shape& shape);
/// The index at a row-major position.
Index unflatten(const Sym& position, const Shape& shape);
/// The index at an offset into a dense tensor that lies in `order`.
Index unflatten(const Sym& offset, const Shape& shape, const Order& order);

/// Where an element lies: by the chosen order or, for a weight that is still in the archive and has
/// none, by its traced layout.
Sym offsetOf(const ir::Tensor& tensor, const Index& index);
/// Where the load's element lies.
inline Sym offsetOf(const Graph& graph, const Expr& load) {
  return offsetOf(graph[load->source], load->indices);
}

/// How far `offset` moves for each step of `variable` at the example's sizes, rounded up.
int64_t averageStep(const Sym& offset, const Sym& variable);

/// `items[begin, end)`.
template <typename T>
std::vector<T> sliceOf(const std::vector<T>& items, size_t begin, size_t end) {
  return {items.begin() + begin, items.begin() + end};
}

template <typename T>
std::vector<T> concat(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// `items` with one of them replaced, left out or put in.
inline Index with(Index items, size_t at, const Sym& item) {
  items.at(at) = item;
  return items;
}
inline Index without(Index items, size_t at) {
  items.erase(items.begin() + static_cast<ptrdiff_t>(at));
  return items;
}
inline Index inserted(Index items, size_t at, const Sym& item) {
  items.insert(items.begin() + static_cast<ptrdiff_t>(at), item);
  return items;
}

}  // namespace aotc::lowering
