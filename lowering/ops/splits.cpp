// Operators that cut a tensor into several views.
#include "lowering/ops/table.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensors splitWithSizes(const Tensor& x, const Shape& sizes, int64_t dim) {
  Tensors parts;
  Sym start;
  for (const Sym& size : sizes) {
    x.builder->require(lessEqual(0, size), "a part's size, {0}, is negative", size);
    parts.push_back(narrow(x, dim, start, size));
    start = start + size;
  }
  x.builder->require(equal(start, x.size(dim)), "parts of {0} elements in all cannot split {1}",
                     start, x.size(dim));
  return parts;
}

/// Parts of `size` elements and a shorter last one, as many as export saw.
Tensors splitEvenly(const Call& call, const Sym& size) {
  const Tensor x = call.self();
  const int64_t dim = call.integer("dim");
  const auto count = std::ssize(call.node().results);
  const Sym last = x.size(dim) - size * (count - 1);
  const Sym keepsCount = both(lessEqual(count == 1 ? 0 : 1, last), lessEqual(last, size));
  x.builder->require(either(keepsCount, equal(size, 0)),
                     "a size of {0} does not split into the {1} parts that export saw", x.size(dim),
                     count);
  Shape sizes(count, size);
  sizes.back() = last;
  return splitWithSizes(x, sizes, dim);
}

/// Parts whose sizes differ by at most 1, the longer ones first.
Tensors splitIntoSections(const Tensor& x, int64_t sections, int64_t dim) {
  Shape sizes;
  for (int64_t n = 0; n < sections; ++n) sizes.push_back(ceilDiv(x.size(dim) - n, sections));
  return splitWithSizes(x, sizes, dim);
}

Tensors splitAt(const Tensor& x, const Shape& positions, int64_t dim) {
  Tensors parts;
  Sym start;
  for (const Sym& end : concat(positions, {x.size(dim)})) {
    parts.push_back(slice(x, dim, std::exchange(start, end), end, 1));
  }
  return parts;
}

Tensors splitAlong(const Call& call, int64_t dim) {
  return call.has("sections") ? splitIntoSections(call.self(), call.integer("sections"), dim)
                              : splitAt(call.self(), call.sizes("indices"), dim);
}

Tensors splitByTensor(const Call& call) {
  const Tensor given = call.tensor("tensor_indices_or_sections");
  const auto count = std::ssize(call.node().results);
  const Sym asked =
      given.rank() == 0 ? call.builder().measure(given, count, {}) : given.numel() + 1;
  call.builder().require(equal(asked, count), "cannot split into {0} parts where export saw {1}",
                         asked, count);
  if (given.rank() == 0) return splitIntoSections(call.self(), count, call.integer("dim"));
  Shape positions;
  for (int64_t n = 1; n < count; ++n) {
    positions.push_back(call.builder().measure(selectAt(given, 0, n - 1), n, {}));
  }
  return splitAt(call.self(), positions, call.integer("dim"));
}

}  // namespace

void addSplitOperators(OperatorTable& ops) {
  ops.add("unbind.int (self, dim=0)", [](const Call& c) {
    const int64_t dim = c.integer("dim");
    const auto count = std::ssize(c.node().results);
    c.builder().require(equal(c.self().size(dim), count), "cannot unbind {0} elements into {1}",
                        c.self().size(dim), count);
    Tensors parts;
    for (int64_t i = 0; i < count; ++i) parts.push_back(selectAt(c.self(), dim, i));
    return parts;
  });
  ops.add("split.Tensor unsafe_split.Tensor (self, split_size, dim=0)",
          [](const Call& c) { return splitEvenly(c, c.size("split_size")); });
  ops.add("chunk unsafe_chunk (self, chunks, dim=0)", [](const Call& c) {
    return splitEvenly(c, ceilDiv(c.self().size(c.integer("dim")), c.size("chunks")));
  });
  ops.add("split.sizes (self, split_size, dim=0)", [](const Call& c) {
    return splitWithSizes(c.self(), c.sizes("split_size"), c.integer("dim"));
  });
  ops.add("split_with_sizes unsafe_split_with_sizes (self, split_sizes, dim=0)", [](const Call& c) {
    return splitWithSizes(c.self(), c.sizes("split_sizes"), c.integer("dim"));
  });
  ops.add({"tensor_split.sections (self, sections, dim=0)",
           "tensor_split.indices (self, indices, dim=0)"},
          [](const Call& c) { return splitAlong(c, c.integer("dim")); });
  ops.add("tensor_split.tensor_indices_or_sections (self, tensor_indices_or_sections, dim=0)",
          splitByTensor);
  ops.add({"vsplit.int (self, sections)", "vsplit.array (self, indices)"},
          [](const Call& c) { return splitAlong(c, 0); });
  ops.add({"hsplit.int (self, sections)", "hsplit.array (self, indices)"},
          [](const Call& c) { return splitAlong(c, c.self().rank() == 1 ? 0 : 1); });
  ops.add({"dsplit.int (self, sections)", "dsplit.array (self, indices)"},
          [](const Call& c) { return splitAlong(c, 2); });
}

}  // namespace aotc::lowering
