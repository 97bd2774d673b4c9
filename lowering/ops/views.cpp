// Operators whose results alias their argument.
#include "lowering/ops/views.h"

#include <algorithm>
#include <array>
#include <bit>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/leading_ones.h"

namespace aotc::lowering {
namespace {

/// A position that may count from the end, counted from the start.
Sym fromStart(const Sym& position, const Sym& size) {
  if (position.bounds().min >= 0) return position;
  return position + less(position, 0) * size;
}

/// Whether eager's `reshape` gave a view: each dimension of the result must lie within one run of
/// `x`'s dimensions that is evenly spaced in memory.
bool reshapesInPlace(const Tensor& x, const Shape& shape) {
  if (!x.traced || x.numel().hint() == 0) return true;
  std::vector<int64_t> boundaries;
  int64_t elements = 1;
  for (size_t d = shape.size(); d-- > 0;) boundaries.push_back(elements *= shape[d].hint());

  elements = 1;
  int64_t expectedStride = 0;
  for (size_t d = x.shape.size(); d-- > 0;) {
    const int64_t size = x.shape[d].hint();
    if (size == 1) continue;
    const int64_t stride = x.traced->strides[d].hint();
    const bool startsRun = elements > 1 && stride != expectedStride;
    if (startsRun && std::ranges::find(boundaries, elements) == boundaries.end()) return false;
    expectedStride = stride * size;
    elements *= size;
  }
  return true;
}

Tensor reshapeOrCopy(const Tensor& x, const Shape& shape) {
  const Tensor result = reshape(x, shape);
  return reshapesInPlace(x, result.shape) ? result : clone(result);
}

/// Drops those of `dims` whose size is 1.
Tensor squeeze(const Call& call, const std::vector<int64_t>& dims) {
  const Tensor x = call.self();
  Shape shape;
  for (int d = 0; d < x.rank(); ++d) {
    const bool listed = std::ranges::any_of(dims, [&](int64_t dim) { return x.axis(dim) == d; });
    if (listed && x.shape[d] == 1) continue;
    const Sym isKept = listed ? negate(equal(x.shape[d], 1)) : 1;
    if (isKept != 1 &&
        !(shape.empty() && forgetsLeadingOnes(x.builder->graph(), call.node().results[0]))) {
      x.builder->require(isKept, "squeeze would drop a dimension that it kept during export");
    }
    shape.push_back(x.shape[d]);
  }
  return reshape(x, shape);
}

/// The first elements of the storage, which grows if it has to.
Tensor resize(const Call& call, const Shape& shape) {
  const Tensor x = call.self();
  Builder& builder = call.builder();
  const bool rearranges =
      call.has("memory_format") && call.text("memory_format") != "contiguous_format";
  if (x.shape == shape && !rearranges) return x;
  if (rearranges || !hasMemoryFormat(x, "contiguous")) {
    throw Unsupported("only contiguous tensors can be resized");
  }
  const Tensor flat = flattened(x);
  const Sym fits = lessEqual(product(shape), x.numel());
  if (fits == 1) return reshape(narrow(flat, 0, 0, product(shape)), shape);
  if (builder.rootOf(x) != x.value) throw Unsupported("a view cannot be enlarged");
  Tensor grown = builder.compute(shape, [&](const Index& i) {
    return guarded(less(flatten(i, shape), x.numel()), flat({flatten(i, shape)}), 0);
  });
  if (x.numel() != 0) builder.standIn(grown, x, call.node().op());
  return grown;
}

void addBroadcasts(OperatorTable& ops) {
  for (int rank = 1; rank <= 3; ++rank) {
    ops.add(fmt::format("atleast_{}d (self)", rank),
            [=](const Call& c) { return atLeast(c.self(), rank); });
    ops.add(fmt::format("atleast_{}d.Sequence (tensors)", rank), [=](const Call& c) {
      Tensors all = c.tensors("tensors");
      for (Tensor& x : all) x = atLeast(x, rank);
      return all;
    });
  }
  ops.add("broadcast_tensors (tensors)", [](const Call& c) {
    Tensors all = c.tensors("tensors");
    std::vector<Shape> shapes;
    for (const Tensor& x : all) shapes.push_back(x.shape);
    const Shape shape = broadcastShapes(c.builder(), shapes);
    for (Tensor& x : all) x = expand(x, shape);
    return all;
  });
  ops.add({"meshgrid (tensors)", "meshgrid.indexing (tensors, indexing)"}, [](const Call& c) {
    Tensors grids = meshgrid(c.tensors("tensors"));
    if (c.has("indexing") && c.text("indexing") == "xy" && grids.size() > 1) {
      for (Tensor& grid : grids) grid = transpose(grid, 0, 1);
    }
    return grids;
  });
}

void addReshapes(OperatorTable& ops) {
  ops.add("view.dtype (self, dtype)", [](const Call& c) {
    const Tensor x = c.self();
    if (c.dtypeOr(x.dtype) == x.dtype) return x;
    const Tensor result = reinterpret(x, c.dtypeOr(x.dtype));
    c.builder().standIn(result, x, c.node().op());
    return result;
  });
  ops.add("resize_ (self, size, memory_format=None)",
          [](const Call& c) { return resize(c, c.sizes("size")); });
  ops.add("resize_as_ (self, the_template, memory_format=None)",
          [](const Call& c) { return resize(c, c.tensor("the_template").shape); });
  ops.add("ravel (self)", [](const Call& c) {
    const Tensor flat = flattened(c.self());
    return hasMemoryFormat(c.self(), "contiguous") ? flat : clone(flat);
  });
  ops.add("view _unsafe_view (self, size)",
          [](const Call& c) { return reshape(c.self(), c.sizes("size")); });
  ops.add("view_as (self, other)",
          [](const Call& c) { return reshape(c.self(), c.tensor("other").shape); });
  ops.add("reshape (self, shape)",
          [](const Call& c) { return reshapeOrCopy(c.self(), c.sizes("shape")); });
  ops.add("reshape_as (self, other)",
          [](const Call& c) { return reshapeOrCopy(c.self(), c.tensor("other").shape); });
  ops.add("flatten.using_ints (self, start_dim=0, end_dim=-1)", [](const Call& c) {
    const Tensor x = c.self();
    if (x.rank() == 0) return reshape(x, {1});
    const int first = x.axis(c.integer("start_dim"));
    const int end = x.axis(c.integer("end_dim")) + 1;
    const Shape others = concat(sliceOf(x.shape, 0, first), sliceOf(x.shape, end, x.rank()));
    return reshapeOrCopy(x, inserted(others, first, product(sliceOf(x.shape, first, end))));
  });
  ops.add("unflatten.int (self, dim, sizes)", [](const Call& c) {
    const Tensor x = c.self();
    const int d = x.axis(c.integer("dim"));
    Shape parts = c.sizes("sizes");
    std::ranges::replace(parts, Sym(-1), floorDiv(x.shape[d], -product(parts)));
    return reshape(
        x, concat(concat(sliceOf(x.shape, 0, d), parts), sliceOf(x.shape, d + 1, x.rank())));
  });
  ops.add("unsqueeze (self, dim)",
          [](const Call& c) { return unsqueeze(c.self(), c.integer("dim")); });
  ops.add("squeeze.dim squeeze.dims (self, dim)",
          [](const Call& c) { return squeeze(c, c.integers("dim")); });
  ops.add("squeeze (self)", [](const Call& c) {
    const Order all = rowMajor(c.self().rank());
    return squeeze(c, {all.begin(), all.end()});
  });
  ops.add({"expand (self, size, implicit=False)", "broadcast_to (self, size)"},
          [](const Call& c) { return expand(c.self(), c.sizes("size")); });
  ops.add("expand_as (self, other)",
          [](const Call& c) { return expand(c.self(), c.tensor("other").shape); });
}

void addSlices(OperatorTable& ops) {
  ops.add("slice.Tensor (self, dim=0, start=None, end=None, step=1)", [](const Call& c) {
    return slice(c.self(), c.integer("dim"), c.has("start") ? c.size("start") : 0,
                 c.has("end") ? c.size("end") : ir::Interval::kHighest, c.size("step"));
  });
  ops.add("narrow (self, dim, start, length)", [](const Call& c) {
    const Tensor x = c.self();
    const Sym size = x.size(c.integer("dim"));
    const Sym start = fromStart(c.size("start"), size);
    const Sym length = c.size("length");
    c.builder().require(both(lessEqual(0, min(start, length)), lessEqual(start + length, size)),
                        "cannot narrow to {0} elements from position {1}", length, start);
    return narrow(x, c.integer("dim"), start, length);
  });
  ops.add("select.int (self, dim, index)",
          [](const Call& c) { return selectAt(c.self(), c.integer("dim"), c.size("index")); });
  ops.add({"diagonal (self, offset=0, dim1=0, dim2=1)",
           "linalg_diagonal (A, offset=0, dim1=-2, dim2=-1)"},
          [](const Call& c) {
            return diagonal(c.self(), c.integer("offset"), c.integer("dim1"), c.integer("dim2"));
          });
  ops.add("unfold (self, dimension, size, step)", [](const Call& c) {
    const Tensor x = c.self();
    const Sym size = c.size("size");
    const Sym step = c.size("step");
    if (x.rank() == 0) return expand(x, {size});
    const int d = x.axis(c.integer("dimension"));
    c.builder().require(lessEqual(size, x.shape[d]), "a window of {0} does not fit in {1}", size,
                        x.shape[d]);
    const Shape shape = concat(with(x.shape, d, floorDiv(x.shape[d] - size, step) + 1), {size});
    return c.builder().view(x, shape, [&](const Index& i) {
      return with(without(i, x.rank()), d, i[d] * step + i.back());
    });
  });
  ops.add("as_strided (self, size, stride, storage_offset=None)", [](const Call& c) {
    const Tensor x = c.self();
    const Sym offset = c.has("storage_offset") ? c.size("storage_offset") : x.traced.value().offset;
    return c.builder().stridedView(x, c.sizes("size"), {c.sizes("stride"), offset});
  });
}

}  // namespace

Tensor reshape(const Tensor& x, Shape shape) {
  if (const auto unknown = std::ranges::find(shape, Sym(-1)); unknown != shape.end()) {
    *unknown = floorDiv(x.numel(), -product(shape));
  }
  x.builder->require(equal(x.numel(), product(shape)), "cannot reshape {0} elements to {1}",
                     x.numel(), product(shape));
  return x.builder->view(x, shape, [&](const Index& i) {
    // Dimensions whose sizes multiply to the same number are mapped apart from the others, which
    // keeps the index arithmetic small.
    Index source;
    size_t from = 0;
    size_t to = 0;
    for (size_t fromEnd = 1; fromEnd <= x.shape.size(); ++fromEnd) {
      const Shape group = sliceOf(x.shape, from, fromEnd);
      const Sym elements = product(group);
      size_t toEnd = to;
      Sym taken = 1;
      while (toEnd < shape.size() && taken != elements) taken = taken * shape[toEnd++];
      if (fromEnd == x.shape.size()) {
        toEnd = shape.size();
      } else if (taken != elements) {
        continue;
      }
      const Sym position = flatten(sliceOf(i, to, toEnd), sliceOf(shape, to, toEnd));
      source = concat(source, unflatten(position, group));
      from = fromEnd;
      to = toEnd;
    }
    return source;
  });
}

Tensor permute(const Tensor& x, const std::vector<int64_t>& dims) {
  if (x.rank() == 0) return x;
  Shape shape;
  for (const int64_t dim : dims) shape.push_back(x.size(dim));
  return x.builder->view(x, shape, [&](const Index& i) {
    Index source(i.size());
    for (size_t d = 0; d < i.size(); ++d) source.at(x.axis(dims[d])) = i[d];
    return source;
  });
}

Tensor transpose(const Tensor& x, int64_t first, int64_t second) {
  const Order all = rowMajor(std::max(x.rank(), 1));
  std::vector<int64_t> dims(all.begin(), all.end());
  std::swap(dims[x.axis(first)], dims[x.axis(second)]);
  return permute(x, dims);
}

Tensor moveDims(const Tensor& x, const std::vector<int64_t>& from, const std::vector<int64_t>& to) {
  if (x.rank() == 0) return x;
  std::vector<int64_t> dims(x.rank(), -1);
  for (size_t n = 0; n < from.size(); ++n) dims[x.axis(to.at(n))] = x.axis(from[n]);
  for (int64_t d = 0; d < x.rank(); ++d) {
    if (std::ranges::find(dims, d) == dims.end()) *std::ranges::find(dims, -1) = d;
  }
  return permute(x, dims);
}

Tensor expand(const Tensor& x, Shape shape) {
  const size_t added = shape.size() - x.shape.size();
  for (int d = 0; d < x.rank(); ++d) {
    Sym& size = shape.at(added + d);
    if (size == -1) size = x.shape[d];
    if (x.shape[d] == 1) continue;
    x.builder->require(equal(x.shape[d], size), "cannot expand a size of {0} to {1}", x.shape[d],
                       size);
  }
  return x.builder->view(
      x, shape, [&](const Index& i) { return x.number ? Index{} : x.broadcast(i)->indices; });
}

Tensor unsqueeze(const Tensor& x, int64_t dim) {
  const size_t d = dim < 0 ? dim + x.rank() + 1 : dim;
  if (d > x.shape.size()) throw Unsupported("dimension {} is out of range", dim);
  return x.builder->view(x, inserted(x.shape, d, 1), [&](const Index& i) { return without(i, d); });
}

Tensor narrow(const Tensor& x, int64_t dim, const Sym& start, const Sym& length, const Sym& step) {
  const int d = x.axis(dim);
  return x.builder->view(x, with(x.shape, d, length),
                         [&](const Index& i) { return with(i, d, start + i[d] * step); });
}

Tensor slice(const Tensor& x, int64_t dim, const Sym& start, const Sym& end, const Sym& step) {
  const Sym size = x.size(dim);
  const auto clamped = [&](const Sym& position) {
    constexpr int64_t kPastAnySize = int64_t{1} << 62;
    if (position.bounds().min >= kPastAnySize) return size;
    if (position.bounds().max <= -kPastAnySize) return Sym(0);
    return min(max(fromStart(position, size), 0), size);
  };
  const Sym first = clamped(start);
  return narrow(x, dim, first, ceilDiv(max(clamped(end) - first, 0), step), step);
}

Tensor selectAt(const Tensor& x, int64_t dim, const Sym& position) {
  const int d = x.axis(dim);
  const Sym at = fromStart(position, x.size(dim));
  x.builder->require(both(lessEqual(0, at), less(at, x.size(dim))),
                     "index {0} is out of range for a dimension of size {1}", position,
                     x.size(dim));
  return x.builder->view(x, without(x.shape, d),
                         [&](const Index& i) { return inserted(i, d, at); });
}

Tensor diagonal(const Tensor& x, int64_t offset, int64_t first, int64_t second) {
  const int a = x.axis(first);
  const int b = x.axis(second);
  const int64_t firstRow = std::max<int64_t>(-offset, 0);
  const int64_t firstColumn = std::max<int64_t>(offset, 0);
  const Sym length = max(min(x.shape[a] - firstRow, x.shape[b] - firstColumn), 0);
  const auto [low, high] = std::minmax(a, b);
  const Shape shape = concat(without(without(x.shape, high), low), {length});
  return x.builder->view(x, shape, [&, low = low, high = high](const Index& i) {
    const Index source = inserted(inserted(without(i, i.size() - 1), low, 0), high, 0);
    return with(with(source, a, i.back() + firstRow), b, i.back() + firstColumn);
  });
}

Tensor reinterpret(const Tensor& x, DType dtype) {
  const auto unsignedOf = [](DType type) {
    return std::array{DType::U8, DType::U16, DType::U32, DType::U64}.at(
        std::countr_zero(static_cast<unsigned>(byteSize(type))));
  };
  const auto bitsAt = [&](const Index& i) {
    const DType own = unsignedOf(x.dtype);
    return cast(x.dtype == DType::Bool ? x(i) : bitcast(x(i), own), DType::U64);
  };
  const int from = byteSize(x.dtype);
  const int to = byteSize(dtype);
  const int last = x.rank() - 1;
  Shape shape = x.shape;
  if (from != to) {
    shape.at(last) = floorDiv(x.shape[last] * from, to);
    x.builder->require(equal(shape[last] * to, x.shape[last] * from),
                       "{0} bytes are not a multiple of {1}", x.shape[last] * from, to);
  }
  return x.builder->compute(shape, [&](const Index& i) {
    Expr bits = bitsAt(from == to ? i : with(i, last, floorDiv(i[last] * to, from)));
    if (to < from) bits = bits >> cast(indexValue(mod(i[last] * to, from) * 8), DType::U64);
    for (int k = 1; k < to / from; ++k) {
      bits = bits | (bitsAt(with(i, last, i[last] * (to / from) + k)) << (8 * from * k));
    }
    bits = cast(bits, unsignedOf(dtype));
    return dtype == DType::Bool ? cast(bits, dtype) : bitcast(bits, dtype);
  });
}

Tensor atLeast(const Tensor& x, int rank) {
  if (x.rank() >= rank) return x;
  return atLeast(unsqueeze(x, x.rank() == 2 ? -1 : 0), rank);
}

Tensors meshgrid(Tensors vectors) {
  Shape shape;
  for (const Tensor& x : vectors) shape.push_back(x.numel());
  for (size_t d = 0; d < vectors.size(); ++d) {
    vectors[d] = vectors[d].builder->view(atLeast(vectors[d], 1), shape,
                                          [&](const Index& i) { return Index{i[d]}; });
  }
  return vectors;
}

bool hasMemoryFormat(const Tensor& x, std::string_view format) {
  if (format.starts_with("preserve") || !x.traced || x.numel().hint() == 0) return true;
  Order order = rowMajor(x.rank());
  if (format.starts_with("channels_last") && x.rank() > 2) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  const std::vector<Sym> strides = denseStrides(x.shape, order);
  return std::ranges::all_of(order, [&](int d) {
    return x.shape[d].hint() == 1 || x.traced->strides[d].hint() == strides[d].hint();
  });
}

Tensor clone(const Tensor& x) {
  return x.builder->compute(x.shape, [&](const Index& i) { return x(i); });
}

void addViewOperators(OperatorTable& ops) {
  addReshapes(ops);
  addSlices(ops);
  addBroadcasts(ops);
  ops.add({"alias detach detach_ lift_fresh resolve_conj resolve_neg positive real conj "
           "conj_physical (self)",
           "requires_grad_ (self, requires_grad=True)"},
          [](const Call& c) { return c.self(); });
  ops.add("permute (self, dims)",
          [](const Call& c) { return permute(c.self(), c.integers("dims")); });
  ops.add("transpose.int swapdims (self, dim0, dim1)",
          [](const Call& c) { return transpose(c.self(), c.integer("dim0"), c.integer("dim1")); });
  ops.add("t (self)", [](const Call& c) { return transpose(c.self(), 0, -1); });
  ops.add("swapaxes (self, axis0, axis1)", [](const Call& c) {
    return transpose(c.self(), c.integer("axis0"), c.integer("axis1"));
  });
  ops.add("mT mH matrix_H adjoint (self)", [](const Call& c) {
    return c.self().rank() == 0 ? c.self() : transpose(c.self(), -2, -1);
  });
  ops.add("numpy_T (self)", [](const Call& c) {
    const Order all = rowMajor(c.self().rank());
    return permute(c.self(), {all.rbegin(), all.rend()});
  });
  ops.add("movedim.int movedim.intlist moveaxis.int moveaxis.intlist (self, source, destination)",
          [](const Call& c) {
            return moveDims(c.self(), c.integers("source"), c.integers("destination"));
          });
}

}  // namespace aotc::lowering
