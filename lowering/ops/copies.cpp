// Operators that copy, convert or rearrange elements.
#include "lowering/ops/copies.h"

#include <algorithm>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// `to` gives its argument back unless something has to change.
Tensor convertLikeEager(const Call& call, DType dtype) {
  const Tensor x = call.self();
  if (dtype != x.dtype) return convert(x, dtype);
  const bool moves = call.has("memory_format") && !hasMemoryFormat(x, call.text("memory_format"));
  return call.flag("copy") || moves ? clone(x) : x;
}

/// Bisects, so that an element costs the logarithm of the number of parts.
Expr catElement(std::span<const Tensor> parts, const Index& index, int axis, DType dtype) {
  if (parts.size() == 1) return cast(parts[0](index), dtype);
  const std::span<const Tensor> front = parts.first(parts.size() / 2);
  Sym length;
  for (const Tensor& part : front) length = length + part.shape[axis];
  const Index inBack = with(index, axis, index[axis] - length);
  return guarded(less(index[axis], length), catElement(front, index, axis, dtype),
                 catElement(parts.subspan(front.size()), inBack, axis, dtype));
}

/// A GPU's kernel takes at most 512 tensors and sizes, so many parts are joined in rounds.
Tensor joined(std::span<const Tensor> parts, int axis, DType dtype) {
  constexpr size_t kMostParts = 200;
  if (parts.size() > kMostParts) {
    Tensors runs;
    for (size_t first = 0; first < parts.size(); first += kMostParts) {
      const size_t count = std::min(kMostParts, parts.size() - first);
      runs.push_back(joined(parts.subspan(first, count), axis, dtype));
    }
    return joined(runs, axis, dtype);
  }
  Shape shape = with(parts[0].shape, axis, 0);
  for (const Tensor& part : parts) shape[axis] = shape[axis] + part.shape[axis];
  return parts[0].builder->compute(
      shape, [&](const Index& i) { return catElement(parts, i, axis, dtype); });
}

/// Where a padded position reads, for the modes that read the tensor itself.
Sym paddedPosition(std::string_view mode, const Sym& position, const Sym& size, const Sym& before,
                   const Sym& after) {
  if (mode == "replicate") return min(max(position, 0), size - 1);
  if (mode == "circular") {
    // It wraps around what negative padding leaves.
    const Sym start = max(-before, 0);
    return start + mod(position - start, size + min(after, 0) - start);
  }
  const Sym mirrored = max(position, -position);
  return min(mirrored, 2 * (size - 1) - mirrored);
}

Tensor pad(const Call& call, const Shape& amounts, std::string_view mode) {
  const Tensor x = call.self();
  Builder& builder = call.builder();
  const int first = x.rank() - static_cast<int>(amounts.size() / 2);
  Shape shape = x.shape;
  Shape before(shape.size());
  for (int d = first; d < x.rank(); ++d) {
    const size_t pair = 2 * static_cast<size_t>(x.rank() - 1 - d);
    before.at(d) = amounts[pair];
    shape[d] = shape[d] + amounts[pair] + amounts[pair + 1];
    builder.require(lessEqual(0, shape[d]), "padding leaves a size of {0}", shape[d]);
    if (mode == "constant") continue;
    const Sym widest = max(amounts[pair], amounts[pair + 1]);
    const Sym needed = mode == "replicate" ? 1 : max(widest + (mode == "reflect" ? 1 : 0), 1);
    const Sym cropped = mode == "circular" ? min(amounts[pair], 0) + min(amounts[pair + 1], 0) : 0;
    builder.require(lessEqual(needed, x.shape[d] + cropped),
                    "padding of {0} is too wide for a size of {1}", widest, x.shape[d] + cropped);
  }
  return builder.compute(shape, [&](Index i) {
    for (int d = first; d < x.rank(); ++d) {
      i[d] = i[d] - before[d];
      if (mode == "constant") continue;
      i[d] = paddedPosition(mode, i[d], x.shape[d], before[d], shape[d] - x.shape[d] - before[d]);
    }
    if (mode != "constant") return x(i);
    const Expr fill = call.has("value") ? call.scalar("value", x.dtype) : constant(x.dtype, 0);
    return paddedElement(x, i, first, fill);
  });
}

/// A copy of `self` with `src` written over the view of it that `part` takes.
Lowering overwriting(const std::function<Tensor(const Call&, const Tensor&)>& part) {
  return [=](const Call& call) {
    const Tensor result = clone(call.self());
    call.builder().write(part(call, result), call.tensor("src"));
    return result;
  };
}

void addConversions(OperatorTable& ops) {
  ops.add({"clone (self, memory_format=None)", "lift_fresh_copy (self)"},
          [](const Call& c) { return clone(c.self()); });
  ops.add({"contiguous (self, memory_format='contiguous_format')",
           "to.dtype (self, dtype, non_blocking=False, copy=False, memory_format=None)",
           "to.device (self, device, dtype, non_blocking=False, copy=False, memory_format=None)",
           "to.dtype_layout (self, dtype=None, layout=None, device=None, pin_memory=None, "
           "non_blocking=False, copy=False, memory_format=None)"},
          [](const Call& c) { return convertLikeEager(c, c.dtypeOr(c.self().dtype)); });
  ops.add({"type_as (self, other)",
           "to.other (self, other, non_blocking=False, copy=False, memory_format=None)"},
          [](const Call& c) { return convertLikeEager(c, c.tensor("other").dtype); });
  ops.add(
      "_to_copy (self, dtype=None, layout=None, device=None, pin_memory=None, "
      "non_blocking=False, memory_format=None)",
      [](const Call& c) { return clone(convert(c.self(), c.dtypeOr(c.self().dtype))); });
  ops.add("copy (self, src, non_blocking=False)", [](const Call& c) {
    Tensor source = c.tensor("src");
    while (source.rank() > c.self().rank()) source = selectAt(source, 0, 0);
    return clone(convert(expand(source, c.self().shape), c.self().dtype));
  });
}

/// Declares the "_copy" twin of each view.
void addViewCopies(OperatorTable& ops) {
  for (const std::string name : {"alias.default",
                                 "as_strided.default",
                                 "detach.default",
                                 "diagonal.default",
                                 "expand.default",
                                 "narrow.default",
                                 "permute.default",
                                 "select.int",
                                 "slice.Tensor",
                                 "split.Tensor",
                                 "split_with_sizes.default",
                                 "squeeze.default",
                                 "squeeze.dim",
                                 "squeeze.dims",
                                 "t.default",
                                 "transpose.int",
                                 "unbind.int",
                                 "unfold.default",
                                 "unsqueeze.default",
                                 "view.default"}) {
    const Operator& view = *ops.find("aten." + name);
    ops.add(std::string(name).insert(name.find('.'), "_copy") + " " + view.schema,
            [lower = view.lower](const Call& c) {
              Tensors results = lower(c).tensors;
              for (Tensor& result : results) result = clone(result);
              return results;
            });
  }
  ops.add("view_copy.dtype (self, dtype)",
          [](const Call& c) { return reinterpret(c.self(), c.dtypeOr(c.self().dtype)); });
}

/// Joins the tensors along `dim`, once `prepare` has given each the rank for it.
Lowering joining(int64_t dim, const std::function<Tensor(const Tensor&)>& prepare) {
  return [=](const Call& call) {
    Tensors parts = call.tensors("tensors");
    for (Tensor& part : parts) part = prepare(part);
    return cat(parts, std::min<int64_t>(dim, parts.at(0).rank() - 1));
  };
}

Tensor blockDiagonal(const Call& call) {
  Tensors rows = call.tensors("tensors");
  Sym width;
  for (const Tensor& block : rows) width = width + block.size(-1);
  Sym start;
  for (Tensor& row : rows) {
    const Tensor block = atLeast(row, 2);
    row = call.builder().compute({block.shape[0], width}, [&](const Index& i) {
      return paddedElement(block, {i[0], i[1] - start}, 1, constant(block.dtype, 0));
    });
    start = start + block.shape[1];
  }
  return cat(rows, 0);
}

/// Each tensor is padded to a multiple of the chunks, and their chunks are put side by side.
Tensor catChunks(const Call& call) {
  Tensors parts = call.tensors("tensors");
  const int d = parts.at(0).axis(call.integer("dim"));
  const Sym chunks = call.size("num_chunks");
  for (Tensor& part : parts) {
    const Sym length = ceilDiv(part.shape.at(d), chunks);
    const Tensor padded = call.builder().compute(
        with(part.shape, d, length * chunks),
        [&](const Index& i) { return paddedElement(part, i, d, constant(part.dtype, 0)); });
    const Sym rest = length * product(sliceOf(part.shape, d + 1, part.rank()));
    part = reshape(padded, concat(sliceOf(part.shape, 0, d), {chunks, rest}));
  }
  return cat(parts, d + 1);
}

void addJoins(OperatorTable& ops) {
  ops.add("hstack (tensors)", joining(1, [](const Tensor& x) { return atLeast(x, 1); }));
  ops.add("vstack row_stack (tensors)", joining(0, [](const Tensor& x) { return atLeast(x, 2); }));
  ops.add("dstack (tensors)", joining(2, [](const Tensor& x) { return atLeast(x, 3); }));
  ops.add("column_stack (tensors)", joining(1, [](const Tensor& x) {
            return x.rank() < 2 ? reshape(x, {x.numel(), 1}) : x;
          }));
  ops.add("block_diag (tensors)", blockDiagonal);
  ops.add("_chunk_cat (tensors, dim, num_chunks)", catChunks);
  ops.add("cartesian_prod (tensors)", [](const Call& c) {
    if (c.tensors("tensors").size() == 1) return c.tensors("tensors")[0];
    Tensors columns = meshgrid(c.tensors("tensors"));
    for (Tensor& column : columns) column = reshape(column, {column.numel(), 1});
    return cat(columns, 1);
  });
}

}  // namespace

Tensor cat(Tensors parts, int64_t dim) {
  Builder& builder = *parts.at(0).builder;
  DType dtype = parts[0].dtype;
  for (const Tensor& part : parts) dtype = promoteTypes(dtype, part.dtype);
  // An empty vector goes with any shape.
  std::erase_if(parts, [](const Tensor& part) { return part.shape == Shape{0}; });
  if (parts.empty()) return builder.compute({0}, [&](const Index&) { return constant(dtype, 0); });

  const int axis = parts[0].axis(dim);
  const Shape& shape = parts[0].shape;
  for (const Tensor& part : parts) {
    for (int d = 0; d < part.rank(); ++d) {
      if (d == axis) continue;
      builder.require(equal(part.shape[d], shape.at(d)), "sizes {0} and {1} must match",
                      part.shape[d], shape[d]);
    }
  }
  return joined(parts, axis, dtype);
}

Sym isInside(const Tensor& x, const Index& index, int firstPadded) {
  Sym inside = 1;
  for (size_t d = firstPadded; d < index.size(); ++d) {
    inside = both(inside, both(lessEqual(0, index[d]), less(index[d], x.shape[d])));
  }
  return inside;
}

Expr paddedElement(const Tensor& x, const Index& index, int firstPadded, const Expr& fill) {
  return guarded(isInside(x, index, firstPadded), cast(x(index), fill.dtype()), fill);
}

void addCopyOperators(OperatorTable& ops) {
  addConversions(ops);
  addViewCopies(ops);
  addJoins(ops);
  ops.add("cat concat concatenate (tensors, dim=0)",
          [](const Call& c) { return cat(c.tensors("tensors"), c.integer("dim")); });
  ops.add("stack (tensors, dim=0)", [](const Call& c) {
    Tensors parts = c.tensors("tensors");
    for (Tensor& part : parts) part = unsqueeze(part, c.integer("dim"));
    return cat(parts, c.integer("dim"));
  });
  ops.add("pad (self, pad, mode='constant', value=None)",
          [](const Call& c) { return pad(c, c.sizes("pad"), c.text("mode")); });
  ops.add("constant_pad_nd (self, pad, value=0)",
          [](const Call& c) { return pad(c, c.sizes("pad"), "constant"); });
  ops.add("reflection_pad1d reflection_pad2d reflection_pad3d (self, padding)",
          [](const Call& c) { return pad(c, c.sizes("padding"), "reflect"); });
  ops.add("replication_pad1d replication_pad2d replication_pad3d (self, padding)",
          [](const Call& c) { return pad(c, c.sizes("padding"), "replicate"); });
  ops.add("slice_scatter (self, src, dim=0, start=None, end=None, step=1)",
          overwriting([](const Call& c, const Tensor& x) {
            return slice(x, c.integer("dim"), c.has("start") ? c.size("start") : 0,
                         c.has("end") ? c.size("end") : ir::Interval::kHighest, c.size("step"));
          }));
  ops.add("select_scatter (self, src, dim, index)", overwriting([](const Call& c, const Tensor& x) {
            return selectAt(x, c.integer("dim"), c.size("index"));
          }));
  ops.add("as_strided_scatter (self, src, size, stride, storage_offset=None)",
          overwriting([](const Call& c, const Tensor& x) {
            const ir::Strided layout = c.self().traced.value();
            c.builder().graph()[x.value].traced = layout;
            const Sym offset = c.has("storage_offset") ? c.size("storage_offset") : layout.offset;
            return c.builder().stridedView(x, c.sizes("size"), {c.sizes("stride"), offset});
          }));
  ops.add("diagonal_scatter (self, src, offset=0, dim1=0, dim2=1)",
          overwriting([](const Call& c, const Tensor& x) {
            return diagonal(x, c.integer("offset"), c.integer("dim1"), c.integer("dim2"));
          }));
}

}  // namespace aotc::lowering
