// How an operator's lowering writes primitives.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering {

/// Thrown by a lowering for a use of its operator that it cannot compile, with the reason.
class Unsupported : public UserError {
 public:
  using UserError::UserError;
};

/// A check's message, with "{0}" and "{1}" filled in.
std::string quoting(std::string message, std::string_view first, std::string_view second);

class Builder;

/// A tensor of the graph being built, or a Python number where ATen takes one for a tensor.
struct Tensor {
  Builder* builder = nullptr;
  Value value;
  DType dtype = DType::F32;
  Shape shape;
  /// Set, in place of `value`, for a Python number: a bool, an i64 or an f64 of rank 0.
  std::optional<Expr> number;
  /// Eager's layout. Only an operator's own arguments have one.
  std::optional<ir::Strided> traced;

  int rank() const { return static_cast<int>(shape.size()); }
  Sym numel() const { return product(shape); }
  /// A dimension that may count from the end, counted from the start. A tensor of rank 0 has one.
  int axis(int64_t dim) const;
  /// As `shape[axis(dim)]`, and 1 for a tensor of rank 0.
  Sym size(int64_t dim) const { return shape.empty() ? 1 : shape[axis(dim)]; }

  Expr operator()(const Index& index) const;
  /// The element that broadcasting pairs with `index`, an index of equal or higher rank.
  Expr broadcast(const Index& index) const;
};

using Tensors = std::vector<Tensor>;
using ElementFn = std::function<Expr(const Index&)>;

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  /// The location of the nodes and checks that follow.
  void setLocation(int location) { location_ = location, origins_.clear(); }
  /// As `setLocation`, for the nodes that replace a product. Any that is not a loop gets `origins`.
  void setOrigin(int location, std::vector<ir::Origin> origins);
  Graph& graph() { return graph_; }
  std::vector<Node> takeNodes() { return std::move(nodes_); }
  void append(Node node);
  /// The iteration numbers of the loops that the next node is in.
  const std::vector<Sym>& iterations() const { return iterations_; }

  /// What keys the random numbers that follow, as an i64: at first, the call's seed.
  Expr seed() const { return seed_.value_or(indexValue(Sym::symbol("seed", {}, 0))); }
  void setSeed(const Expr& seed) { seed_ = seed; }

  Tensor tensor(Value value);
  Tensor number(const Expr& value);

  Tensor compute(const Shape& shape, const ElementFn& element);
  /// As `compute`, but always stored, and in this order.
  Tensor stored(const Shape& shape, const Order& order, const ElementFn& element);
  /// An alias of `base`; `source` maps an index of the view to one of `base`.
  Tensor view(const Tensor& base, const Shape& shape,
              const std::function<Index(const Index&)>& source);
  /// An alias into the storage that export traced for `base`.
  Tensor stridedView(const Tensor& base, const Shape& shape, const ir::Strided& layout);
  /// Overwrites `target` with `source`, broadcast and cast.
  void write(const Tensor& target, const Tensor& source);
  /// See `prim::Scatter`. `value` gets the index into the domain and the old element.
  Tensor scatter(const Tensor& base, const Shape& domain, const ElementFn& target,
                 const std::function<Expr(const Index&, const Expr&)>& value, bool distinct);
  /// Any other primitive with one result.
  Tensor emit(ir::Prim prim, DType dtype, const Shape& shape);
  /// Gives `symbol` the value of a one-element tensor.
  void bind(const Sym& symbol, const Tensor& source);
  /// A new symbol for the integer in a one-element tensor, by default a count. `hint` is a likely
  /// value.
  Sym measure(const Tensor& source, int64_t hint, ir::Interval range = {.min = 0});
  /// The tensor that owns the storage of `x`.
  Value rootOf(const Tensor& x) const;
  /// Has `copy` stand in for an alias of `base`: any later write to either is refused.
  void standIn(const Tensor& copy, const Tensor& base, std::string_view op);

  /// Fails the call unless `holds`. The message may quote the two numbers as "{0}" and "{1}".
  void require(const Sym& holds, std::string message, const Sym& first = 0, const Sym& second = 0);
  /// `value`, or a failure of the call for an element where `holds` is false.
  Expr check(const Expr& holds, const Expr& value, std::string message) const;
  /// Uses the integer `position` as an index into a dimension of size `extent`, after checking it.
  Expr lookup(const Expr& position, const Sym& extent, bool countsFromEnd,
              const std::function<Expr(const Sym&)>& body) const;

 private:
  Graph& graph_;
  std::vector<Node> nodes_;
  int location_ = -1;
  std::vector<ir::Origin> origins_;
  std::vector<Sym> iterations_;
  std::optional<Expr> seed_;
  std::map<Value, Value> roots_;
  /// Roots that may not be written, each with the operator to blame.
  std::map<Value, std::string> frozen_;
};

}  // namespace aotc::lowering
