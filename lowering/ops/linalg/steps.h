// Factorizations are loops of kernels, each of which takes one step for all the matrices at once.
// A kernel writes in place only if it reads no other element of the window that it writes. So a
// step first stores the few rows that it needs from there, and then updates the window from those.
#pragma once

#include <functional>
#include <optional>

#include "lowering/ops/builder.h"

namespace aotc::lowering::linalg {

/// How a tensor lies whose first dimension numbers the matrices, and so where vectors run.
enum class Layout : uint8_t { Rows, Columns, AcrossMatrices };

/// Across the matrices if they are many and small, and otherwise `usual`.
Layout layoutFor(const Tensor& stack, Layout usual = Layout::Rows);

/// A view of a new tensor that lies so.
Tensor store(Builder& builder, const Shape& shape, Layout layout, const ElementFn& element);

/// A tensor that steps change. Its views, and its copies as a `Tensor`, see the changes.
class Workspace : public Tensor {
 public:
  Workspace(Builder& builder, const Shape& shape, Layout layout, const ElementFn& initial);
  Workspace(const Tensor& initial, Layout layout);

  Layout layout() const { return layout_; }
  /// A tensor with these sizes for each matrix, whose vectors run as this one's do.
  Tensor temporary(const Shape& sizes, const ElementFn& element) const;

  /// Gives every element a new value, all from the old ones.
  void set(const ElementFn& element) const;
  /// The same for a window of each matrix. `element` gets an index of the whole.
  void set(const Index& start, const Shape& sizes, const ElementFn& element) const;
  /// As `set`, for an `element` that reads nothing of the window but its own old value. Even one
  /// that has a sum is then one kernel.
  void update(const Index& start, const Shape& sizes, const ElementFn& element) const;
  /// Overwrites a window with `contents`.
  void place(const Index& start, const Tensor& contents) const;
  /// Makes `moves` copies of rows at once. `from` and `to` get the matrix and the move, and give
  /// positions, which are checked. Moves to one row have to be from one row. Only so many
  /// `columns` move, if that is given.
  void moveRows(const Sym& moves, const ElementFn& from, const ElementFn& to,
                const std::optional<Sym>& columns = {}) const;
  /// The two functions get the matrix.
  void swapRows(const std::function<Expr(const Sym&)>& first,
                const std::function<Expr(const Sym&)>& second) const;

 private:
  Layout layout_;
  /// Has its dimensions in the order of memory, since what a loop carries is row-major.
  Tensor storage_;
};

/// A view of each matrix, which the caller knows to be in range.
Tensor window(const Tensor& stack, const Index& start, const Shape& sizes);
/// The product of each pair of matrices, which lie as `layoutFor` has them.
Tensor multiply(const Tensor& a, const Tensor& b);
/// The same for parts of large matrices.
Tensor multiplyBlocks(const Tensor& a, const Tensor& b);
/// `c - a b`, likewise.
Tensor minusProduct(const Tensor& c, const Tensor& a, const Tensor& b);

/// Runs `step` with each number below `count`.
void forEach(Builder& builder, const Sym& count, const std::function<void(const Sym&)>& step);

/// How many of so many steps over this stack make a block, if it gains from blocks. The updates
/// between those are matrix products.
std::optional<int64_t> blockFor(const Tensor& stack, const Sym& steps);
/// Cuts the numbers below `count` into blocks, and runs `step` with each in turn.
void forEachBlock(Builder& builder, const Sym& count, int64_t block, bool descending,
                  const std::function<void(const Sym& first, const Sym& size)>& step);

}  // namespace aotc::lowering::linalg
