// Operators that read at positions held in tensors.
#include "lowering/ops/index.h"

#include "lowering/ops/elementwise.h"
#include "lowering/ops/selection.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensor gather(const Tensor& self, int64_t dim, const Tensor& index, bool countsFromEnd) {
  const Tensor x = atLeast(self, 1);
  const Tensor positions = atLeast(index, 1);
  const int axis = x.axis(dim);
  if (positions.numel() == 0) {
    return x.builder->compute(index.shape, [&](const Index&) { return constant(x.dtype, 0); });
  }
  requireWithin(positions, x, axis);
  const auto element = [&](const Index& i) {
    return along(x, i, axis, positions(i), countsFromEnd);
  };
  return reshape(x.builder->compute(positions.shape, element), index.shape);
}

/// As `gather`, but the other dimensions broadcast.
Tensor takeAlongDim(const Call& call) {
  const Tensor x = call.self();
  const Tensor positions = call.tensor("indices");
  if (!call.has("dim")) return gather(flattened(x), 0, flattened(positions), false);
  const int d = x.axis(call.integer("dim"));
  const Shape shape = broadcastShapes(call.builder(), {with(x.shape, d, 1), positions.shape});
  return gather(expand(x, with(shape, d, x.shape[d])), d, expand(positions, shape), true);
}

Tensor indexSelect(const Call& call) {
  const Tensor x = atLeast(call.self(), 1);
  const Tensor positions = atLeast(call.tensor("index"), 1);
  const int axis = x.axis(call.integer("dim"));
  const Tensor result = call.builder().compute(
      with(x.shape, axis, positions.shape[0]),
      [&](const Index& i) { return along(x, i, axis, positions({i[axis]})); });
  return call.self().rank() == 0 ? reshape(result, {}) : result;
}

}  // namespace

AdvancedIndex::AdvancedIndex(const Call& call, bool clamps) : x_(call.self()), clamps_(clamps) {
  size_t d = 0;
  for (const Arg& item : call.arg("indices").get<Arg::List>()) {
    if (item.isNone()) {
      ++d;
    } else if (const Tensor given = call.tensorOf(item); !isMask(given)) {
      indexed_.emplace_back(d++, given);
    } else {
      requireMaskFits(given, x_, d);
      const Tensor found = coordinates(allTrue(given), given.shape);
      for (int k = 0; k < given.rank(); ++k) indexed_.emplace_back(d++, selectAt(found, 1, k));
    }
  }
  if (indexed_.empty()) return;
  std::vector<Shape> shapes;
  for (const auto& [axis, positions] : indexed_) shapes.push_back(positions.shape);
  common_ = broadcastShapes(call.builder(), shapes);
  // The indices' dimensions stand where they did if they are neighbours, and otherwise first.
  const size_t first = indexed_[0].first;
  start_ = indexed_.back().first - first + 1 == indexed_.size() ? first : 0;
}

Shape AdvancedIndex::shape() const {
  Shape others = x_.shape;
  for (size_t n = indexed_.size(); n-- > 0;) others = without(others, indexed_[n].first);
  return concat(concat(sliceOf(others, 0, start_), common_),
                sliceOf(others, start_, others.size()));
}

Expr AdvancedIndex::element(const Index& index) const {
  const size_t end = start_ + common_.size();
  return lookUp(0, sliceOf(index, start_, end),
                concat(sliceOf(index, 0, start_), sliceOf(index, end, index.size())));
}

Expr AdvancedIndex::lookUp(size_t next, const Index& common, const Index& source) const {
  if (next == indexed_.size()) return x_(source);
  const size_t d = indexed_[next].first;
  const Sym size = x_.shape.at(d);
  Expr position = cast(indexed_[next].second.broadcast(common), DType::I64);
  if (clamps_) position = clamp(position, indexValue(-size), indexValue(size - 1));
  return x_.builder->lookup(position, size, true, [&](const Sym& k) {
    return lookUp(next + 1, common, inserted(source, d, k));
  });
}

bool isMask(const Tensor& x) { return x.dtype == DType::Bool || x.dtype == DType::U8; }

Expr along(const Tensor& x, const Index& index, int axis, const Expr& position,
           bool countsFromEnd) {
  return x.builder->lookup(position, x.shape[axis], countsFromEnd,
                           [&](const Sym& k) { return x(with(index, axis, k)); });
}

void requireWithin(const Tensor& inner, const Tensor& outer, int except) {
  for (int d = 0; d < inner.rank(); ++d) {
    if (d == except) continue;
    inner.builder->require(lessEqual(inner.shape[d], outer.size(d)),
                           "the index has a size of {0} where the tensor has {1}", inner.shape[d],
                           outer.size(d));
  }
}

void requireMaskFits(const Tensor& mask, const Tensor& x, size_t first) {
  if (mask.rank() == 0) throw Unsupported("a mask must have at least one dimension");
  for (int d = 0; d < mask.rank(); ++d) {
    x.builder->require(equal(mask.shape[d], x.shape.at(first + d)),
                       "the mask has a size of {0} where the tensor has {1}", mask.shape[d],
                       x.shape[first + d]);
  }
}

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
  ops.add("_unsafe_masked_index (self, mask, indices, fill)", [](const Call& c) {
    const AdvancedIndex index(c, true);
    return c.builder().compute(index.shape(), [&](const Index& i) {
      const Expr fill = c.scalar("fill", c.self().dtype);
      const Expr chosen = select(c.tensor("mask").broadcast(i), index.element(i), fill);
      return guarded(less(0, c.self().numel()), chosen, fill);
    });
  });
  ops.add("gather (self, dim, index, sparse_grad=False)", [](const Call& c) {
    return gather(c.self(), c.integer("dim"), c.tensor("index"), false);
  });
  ops.add("take_along_dim (self, indices, dim=None)", takeAlongDim);
  ops.add("take (self, index)", [](const Call& c) {
    const Tensor x = flattened(c.self());
    return map({c.tensor("index")},
               [&](const Scalars& at) { return along(x, {0}, 0, at[0], true); });
  });
  ops.add("index_select (self, dim, index)", indexSelect);
}

}  // namespace aotc::lowering
