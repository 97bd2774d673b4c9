#include "lowering/ops/linalg/steps.h"

#include <algorithm>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::linalg {
namespace {

/// One panel of a packed product. A block of a few thousand columns stays in a core's cache.
constexpr int64_t kBlock = 32;
constexpr int64_t kCachedElements = 32 * 1024;
/// A side as short as this fills few vectors.
constexpr int64_t kLongestShortSide = 48;
/// The lanes of the widest vector.
constexpr int64_t kFewestAcross = 8;

/// Between the index of a tensor and that of its row-major storage. Across the matrices, that is
/// [groups, ..., matrices of a group]. So every kernel gives a thread the same matrices, and those
/// stay in its cache.
class Arrangement {
 public:
  Arrangement(Layout layout, const Sym& count) : layout_(layout), group_(count) {
    for (const int64_t size : {64, 32, 16, 40, 24, 56, 8}) {
      if (mod(count, size) != 0 || count.hint() < 2 * size) continue;
      group_ = size;
      isGrouped_ = true;
      break;
    }
  }

  Shape shape(const Shape& own) const {
    return arranged(own, isGrouped_ ? floorDiv(own[0], group_) : 1, group_);
  }
  Index index(const Index& own) const {
    return isGrouped_ ? arranged(own, floorDiv(own[0], group_), mod(own[0], group_))
                      : arranged(own, 0, own[0]);
  }
  /// `element`, as a function of the storage's index.
  ElementFn stored(const ElementFn& element) const {
    return [element, *this](const Index& i) {
      if (layout_ != Layout::AcrossMatrices) return element(arranged(i, 0, 0));
      return element(with(without(i, i.size() - 1), 0, i[0] * group_ + i.back()));
    };
  }

 private:
  Index arranged(Index own, const Sym& outer, const Sym& inner) const {
    if (layout_ == Layout::AcrossMatrices) return concat(with(own, 0, outer), {inner});
    if (layout_ == Layout::Columns) std::reverse(own.begin() + 1, own.end());
    return own;
  }

  Layout layout_;
  Sym group_;
  bool isGrouped_ = false;
};

Tensor storageFor(Builder& builder, const Shape& shape, Layout layout, const ElementFn& element) {
  const Arrangement arrangement(layout, shape[0]);
  const Shape sizes = arrangement.shape(shape);
  return builder.stored(sizes, rowMajor(sizes.size()), arrangement.stored(element));
}

Tensor viewOf(const Tensor& storage, const Shape& shape, Layout layout) {
  return storage.builder->view(
      storage, shape, [&](const Index& i) { return Arrangement(layout, shape[0]).index(i); });
}

Index shifted(Index index, const Index& start) {
  for (size_t d = 0; d < start.size(); ++d) index[d + 1] = index[d + 1] + start[d];
  return index;
}

}  // namespace

Layout layoutFor(const Tensor& stack, Layout usual) {
  const int64_t side = max(stack.size(1), stack.size(2)).hint();
  const bool areMany = stack.size(0).hint() >= std::max(kFewestAcross, side / 2);
  return areMany && side <= kLongestShortSide ? Layout::AcrossMatrices : usual;
}

Tensor store(Builder& builder, const Shape& shape, Layout layout, const ElementFn& element) {
  return viewOf(storageFor(builder, shape, layout, element), shape, layout);
}

Workspace::Workspace(Builder& builder, const Shape& shape, Layout layout, const ElementFn& initial)
    : layout_(layout), storage_(storageFor(builder, shape, layout, initial)) {
  Tensor::operator=(viewOf(storage_, shape, layout));
}

Workspace::Workspace(const Tensor& initial, Layout layout)
    : Workspace(*initial.builder, initial.shape, layout, initial) {}

Tensor Workspace::temporary(const Shape& sizes, const ElementFn& element) const {
  const Layout layout = layout_ == Layout::AcrossMatrices ? layout_ : Layout::Rows;
  return store(*builder, concat({size(0)}, sizes), layout, element);
}

void Workspace::set(const ElementFn& element) const {
  set(Index(rank() - 1), without(shape, 0), element);
}

// The domain is in the order of memory, by which fusion judges what a loop would repeat.
void Workspace::set(const Index& start, const Shape& sizes, const ElementFn& element) const {
  const Arrangement arrangement(layout_, size(0));
  const Shape domain = arrangement.shape(concat({size(0)}, sizes));
  if (product(domain) == 0) return;
  const Index origin = arrangement.index(concat({0}, start));
  const auto place = [&](const Index& i) { return shifted(i, without(origin, 0)); };
  const ElementFn stored = arrangement.stored(element);
  builder->write(builder->view(storage_, domain, place),
                 builder->compute(domain, [&](const Index& i) { return stored(place(i)); }));
}

void Workspace::update(const Index& start, const Shape& sizes, const ElementFn& element) const {
  const Arrangement arrangement(layout_, size(0));
  const Shape domain = arrangement.shape(concat({size(0)}, sizes));
  if (product(domain) == 0) return;
  const Index origin = without(arrangement.index(concat({0}, start)), 0);
  const ElementFn stored = arrangement.stored(element);
  builder->write(
      storage_, builder->scatter(
                    storage_, domain, [&](const Index& i) { return storage_(shifted(i, origin)); },
                    [&](const Index& i, const Expr&) { return stored(shifted(i, origin)); }, true));
}

void Workspace::place(const Index& start, const Tensor& contents) const {
  Index back;
  for (const Sym& offset : start) back.push_back(-offset);
  set(start, without(contents.shape, 0),
      [&](const Index& i) { return contents(shifted(i, back)); });
}

void Workspace::moveRows(const Sym& moves, const ElementFn& from, const ElementFn& to,
                         const std::optional<Sym>& columns) const {
  const Arrangement arrangement(layout_, size(0));
  const auto element = [&](const ElementFn& row, const Index& i) {
    return builder->lookup(row({i[0], i[1]}), size(1), false, [&](const Sym& k) {
      return storage_(arrangement.index(with(i, 1, k)));
    });
  };
  const Shape sizes = columns ? Shape{moves, *columns} : with(without(shape, 0), 0, moves);
  const Tensor moved = temporary(sizes, [&](const Index& i) { return element(from, i); });
  const ElementFn target = arrangement.stored([&](const Index& i) { return element(to, i); });
  const ElementFn value = arrangement.stored(moved);
  builder->write(storage_, builder->scatter(
                               storage_, arrangement.shape(moved.shape), target,
                               [&](const Index& i, const Expr&) { return value(i); }, false));
}

void Workspace::swapRows(const std::function<Expr(const Sym&)>& first,
                         const std::function<Expr(const Sym&)>& second) const {
  const auto row = [&](int side) -> ElementFn {
    return [&, side](const Index& i) {
      return select(condition(equal(i[1], side)), first(i[0]), second(i[0]));
    };
  };
  moveRows(2, row(0), row(1));
}

Tensor window(const Tensor& stack, const Index& start, const Shape& sizes) {
  return stack.builder->view(stack, concat({stack.size(0)}, sizes),
                             [&](const Index& i) { return shifted(i, start); });
}

Tensor multiplyBlocks(const Tensor& a, const Tensor& b) {
  return matmul(a, b, Rounding::Forbidden);
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  constexpr int64_t kFewColumns = 4;
  const bool isAcross =
      layoutFor(a) == Layout::AcrossMatrices && layoutFor(b) == Layout::AcrossMatrices;
  if (!isAcross && b.size(2).bounds().max > kFewColumns) return multiplyBlocks(a, b);
  const Layout layout = isAcross ? Layout::AcrossMatrices : Layout::Rows;
  return store(*a.builder, with(a.shape, 2, b.size(2)), layout, [&](const Index& i) {
    return reduce(Op::Add, {a.size(2)},
                  [&](const Index& k) { return a(with(i, 2, k[0])) * b(with(i, 1, k[0])); });
  });
}

Tensor minusProduct(const Tensor& c, const Tensor& a, const Tensor& b) {
  return map({c, multiplyBlocks(a, b)}, [](const Scalars& e) { return e[0] - e[1]; });
}

void forEach(Builder& builder, const Sym& count, const std::function<void(const Sym&)>& step) {
  const int64_t most = count.bounds().max;
  if (most <= 0) return;
  if (count == 1) return step(0);
  const ir::Interval range = {0, most == ir::Interval::kHighest ? most : most - 1};
  // The middle step has typical windows, by which fusion can judge what to store.
  const int64_t middle = std::max<int64_t>(count.hint() - 1, 0) / 2;
  repeat(builder, count,
         [&](const Sym& iteration) { step(symbolFor(builder, iteration, range, middle)); });
}

std::optional<int64_t> blockFor(const Tensor& stack, const Sym& steps) {
  if (layoutFor(stack) == Layout::AcrossMatrices) return std::nullopt;
  if (steps.bounds().max > 2 * kBlock) return kBlock;
  // Few steps gain too, if each would go through more than a cache holds.
  const bool isLarge = stack.numel().hint() >= kCachedElements;
  return isLarge && steps.bounds().max > kBlock ? std::optional(kBlock / 2) : std::nullopt;
}

void forEachBlock(Builder& builder, const Sym& count, int64_t block, bool descending,
                  const std::function<void(const Sym&, const Sym&)>& step) {
  const Sym blocks = ceilDiv(count, block);
  forEach(builder, blocks, [&](const Sym& number) {
    const Sym first = (descending ? blocks - 1 - number : number) * block;
    const Sym size = mod(count, block) == 0 ? block : min(count - first, block);
    step(first, symbolFor(builder, size, {1, block}, std::max<int64_t>(size.hint(), 1)));
  });
}

}  // namespace aotc::lowering::linalg
