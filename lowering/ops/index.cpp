// Operators that read or write at positions held in tensors.
#include <algorithm>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// `x[indices]`, where a missing index is a whole dimension and the others broadcast together.
class AdvancedIndex {
 public:
  explicit AdvancedIndex(const Call& call) : x_(call.self()) {
    std::vector<Shape> shapes;
    const auto& given = call.arg("indices").get<Arg::List>();
    for (size_t d = 0; d < given.size(); ++d) {
      if (given[d].isNone()) continue;
      const Tensor positions = call.tensorOf(given[d]);
      if (positions.dtype == DType::Bool || positions.dtype == DType::U8) {
        throw Unsupported("indexing by a mask gives a size that depends on data");
      }
      indexed_.emplace_back(d, positions);
      shapes.push_back(positions.shape);
    }
    common_ = broadcastShapes(call.builder(), shapes);
    // The indices' dimensions stand where they did if they are neighbours, and otherwise first.
    const size_t first = indexed_.at(0).first;
    start_ = indexed_.back().first - first + 1 == indexed_.size() ? first : 0;
  }

  Shape shape() const {
    Shape others = x_.shape;
    for (size_t n = indexed_.size(); n-- > 0;) others = without(others, indexed_[n].first);
    return concat(concat(sliceOf(others, 0, start_), common_),
                  sliceOf(others, start_, others.size()));
  }

  Expr element(const Index& index) const {
    const size_t end = start_ + common_.size();
    return lookUp(0, sliceOf(index, start_, end),
                  concat(sliceOf(index, 0, start_), sliceOf(index, end, index.size())));
  }

 private:
  Expr lookUp(size_t next, const Index& common, const Index& source) const {
    if (next == indexed_.size()) return x_(source);
    const size_t d = indexed_[next].first;
    return x_.builder->lookup(
        indexed_[next].second.broadcast(common), x_.shape.at(d), true,
        [&](const Sym& k) { return lookUp(next + 1, common, inserted(source, d, k)); });
  }

  Tensor x_;
  std::vector<std::pair<size_t, Tensor>> indexed_;
  Shape common_;
  size_t start_ = 0;
};

Tensor atLeastVector(const Tensor& x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

/// The element of `x` at `index`, but at `position` along `axis`.
Expr along(const Tensor& x, const Index& index, int axis, const Expr& position) {
  return x.builder->lookup(position, x.shape[axis], false,
                           [&](const Sym& k) { return x(with(index, axis, k)); });
}

/// Requires `inner` to be no larger than `outer` in any dimension but `except`.
void requireWithin(const Tensor& inner, const Tensor& outer, int except) {
  for (int d = 0; d < inner.rank(); ++d) {
    if (d == except) continue;
    inner.builder->require(lessEqual(inner.shape[d], outer.size(d)),
                           "the index has a size of {0} where the tensor has {1}", inner.shape[d],
                           outer.size(d));
  }
}

Expr added(const Expr& a, const Expr& b) {
  return a.dtype() == DType::Bool ? a | b : widen(a) + widen(b);
}

Tensor gather(const Call& call) {
  const Tensor x = atLeastVector(call.self());
  const Tensor positions = atLeastVector(call.tensor("index"));
  const int axis = x.axis(call.integer("dim"));
  const Shape shape = call.tensor("index").shape;
  if (positions.numel() == 0) {
    return call.builder().compute(shape, [&](const Index&) { return constant(x.dtype, 0); });
  }
  requireWithin(positions, x, axis);
  return reshape(
      call.builder().compute(positions.shape,
                             [&](const Index& i) { return along(x, i, axis, positions(i)); }),
      shape);
}

Tensor scatter(const Call& call, bool adds) {
  const Tensor x = atLeastVector(call.self());
  const Tensor positions = atLeastVector(call.tensor("index"));
  if (positions.numel() == 0) return clone(call.self());
  const int axis = x.axis(call.integer("dim"));
  const Tensor source = call.has("value") ? expand(call.tensor("value"), positions.shape)
                                          : atLeastVector(call.tensor("src"));
  requireWithin(positions, x, axis);
  requireWithin(positions, source, -1);
  const Tensor result = call.builder().scatter(
      x, positions.shape, [&](const Index& i) { return along(x, i, axis, positions(i)); },
      [&](const Index& i, const Expr& old) { return adds ? added(old, source(i)) : source(i); },
      false);
  return call.self().rank() == 0 ? reshape(result, {}) : result;
}

Tensor indexSelect(const Call& call) {
  const Tensor x = atLeastVector(call.self());
  const Tensor positions = atLeastVector(call.tensor("index"));
  const int axis = x.axis(call.integer("dim"));
  const Tensor result = call.builder().compute(
      with(x.shape, axis, positions.shape[0]),
      [&](const Index& i) { return along(x, i, axis, positions({i[axis]})); });
  return call.self().rank() == 0 ? reshape(result, {}) : result;
}

Tensor indexCopy(const Call& call) {
  const Tensor x = atLeastVector(call.self());
  const Tensor positions = atLeastVector(call.tensor("index"));
  const int axis = x.axis(call.integer("dim"));
  const Tensor source = expand(call.tensor("source"), with(x.shape, axis, positions.shape[0]));
  const Tensor result = call.builder().scatter(
      x, source.shape, [&](const Index& i) { return along(x, i, axis, positions({i[axis]})); },
      [&](const Index& i, const Expr&) { return source(i); }, false);
  return call.self().rank() == 0 ? reshape(result, {}) : result;
}

Tensor indexPut(const Call& call) {
  const AdvancedIndex index(call);
  Tensor values = call.tensor("values");
  while (values.shape.size() > index.shape().size()) values = selectAt(values, 0, 0);
  values = expand(values, index.shape());
  return call.builder().scatter(
      call.self(), values.shape, [&](const Index& i) { return index.element(i); },
      [&](const Index& i, const Expr& old) {
        return call.flag("accumulate") ? added(old, values(i)) : values(i);
      },
      false);
}

}  // namespace

void addIndexOperators(OperatorTable& ops) {
  ops.add("embedding (weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False)",
          [](const Call& c) {
            const Tensor table = c.tensor("weight");
            const Tensor ids = c.tensor("indices");
            return c.builder().compute(concat(ids.shape, {table.size(1)}), [&](const Index& i) {
              return along(table, {0, i.back()}, 0, ids(without(i, ids.rank())));
            });
          });
  ops.add("index.Tensor _unsafe_index.Tensor (self, indices)", [](const Call& c) {
    const AdvancedIndex index(c);
    return c.builder().compute(index.shape(), [&](const Index& i) { return index.element(i); });
  });
  ops.add("index_put _unsafe_index_put (self, indices, values, accumulate=False)", indexPut);
  ops.add("gather (self, dim, index, sparse_grad=False)", gather);
  ops.add("index_select (self, dim, index)", indexSelect);
  ops.add("index_copy (self, dim, index, source)", indexCopy);
  ops.add({"scatter.src (self, dim, index, src)", "scatter.value (self, dim, index, value)"},
          [](const Call& c) { return scatter(c, false); });
  ops.add("scatter_add (self, dim, index, src)", [](const Call& c) { return scatter(c, true); });
}

}  // namespace aotc::lowering
