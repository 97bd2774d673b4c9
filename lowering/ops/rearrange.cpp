// Operators that repeat, reverse, rotate or mask a tensor's elements.
#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// If there are fewer `counts` than dimensions, they are those of the last ones.
Tensor tile(const Tensor& x, Shape counts) {
  while (counts.size() < x.shape.size()) counts = inserted(counts, 0, 1);
  const size_t added = counts.size() - x.shape.size();
  for (int d = 0; d < x.rank(); ++d) counts[added + d] = counts[added + d] * x.shape[d];
  return x.builder->compute(counts, [&](const Index& i) {
    Index source;
    for (int d = 0; d < x.rank(); ++d) source.push_back(mod(i[added + d], x.shape[d]));
    return x(source);
  });
}

Tensor flip(const Tensor& x, const std::vector<int64_t>& dims) {
  return x.builder->compute(x.shape, [&](Index i) {
    for (const int64_t dim : dims) {
      if (x.rank() > 0) i[x.axis(dim)] = x.size(dim) - 1 - i[x.axis(dim)];
    }
    return x(i);
  });
}

Tensor rotate(const Call& call) {
  const std::vector<int64_t> dims = call.integers("dims");
  const int64_t turns = call.integer("k") & 3;
  if (turns % 2 == 0) return flip(call.self(), turns == 0 ? std::vector<int64_t>() : dims);
  return transpose(flip(call.self(), {dims.at(turns == 1 ? 1 : 0)}), dims[0], dims.at(1));
}

Tensor roll(const Tensor& x, const Shape& shifts, const std::vector<int64_t>& dims) {
  if (dims.empty()) return reshape(roll(flattened(x), shifts, {0}), x.shape);
  return x.builder->compute(x.shape, [&](Index i) {
    for (size_t n = 0; n < dims.size() && x.rank() > 0; ++n) {
      const int d = x.axis(dims[n]);
      i[d] = mod(i[d] - shifts.at(n), x.shape[d]);
    }
    return x(i);
  });
}

/// Rolls each dimension by half its size, rounded up if `inverse`.
Lowering swappingHalves(bool inverse) {
  return [=](const Call& call) {
    const Tensor x = call.self();
    const Order all = rowMajor(std::max(x.rank(), 1));
    const std::vector<int64_t> dims =
        call.has("dim") ? call.integers("dim") : std::vector<int64_t>(all.begin(), all.end());
    Shape shifts;
    for (const int64_t dim : dims) shifts.push_back(floorDiv(x.size(dim) + (inverse ? 1 : 0), 2));
    return roll(x, shifts, dims);
  };
}

Lowering triangle(bool lower) {
  return [=](const Call& call) {
    const Tensor x = call.self();
    return call.builder().compute(x.shape, [&](const Index& i) {
      const Sym above = i.back() - i.at(i.size() - 2) - call.size("diagonal");
      return select(condition(lessEqual(lower ? above : -above, 0)), x(i), 0);
    });
  };
}

/// Matrices of zeros in the last two dimensions, with the rows of `x` on a diagonal.
Tensor embedDiagonal(const Tensor& x, int64_t offset) {
  const int last = x.rank() - 1;
  const Sym side = x.size(-1) + std::abs(offset);
  return x.builder->compute(concat(with(x.shape, last, side), {side}), [&](const Index& i) {
    const Index source = without(i, offset < 0 ? last : last + 1);
    return guarded(equal(i[last + 1] - i[last], offset), x(source), 0);
  });
}

void addDiagonals(OperatorTable& ops) {
  ops.add("tril (self, diagonal=0)", triangle(true));
  ops.add("triu (self, diagonal=0)", triangle(false));
  ops.add("diag_embed (self, offset=0, dim1=-2, dim2=-1)", [](const Call& c) {
    return moveDims(embedDiagonal(c.self(), c.integer("offset")), {-2, -1},
                    {c.integer("dim1"), c.integer("dim2")});
  });
  ops.add("diagflat (self, offset=0)",
          [](const Call& c) { return embedDiagonal(flattened(c.self()), c.integer("offset")); });
  ops.add("diag (self, diagonal=0)", [](const Call& c) {
    const int64_t offset = c.integer("diagonal");
    return c.self().rank() == 1 ? embedDiagonal(c.self(), offset)
                                : clone(diagonal(c.self(), offset, 0, 1));
  });
  ops.add("fill_diagonal_ (self, fill_value, wrap=False)", [](const Call& c) {
    const Tensor x = c.self();
    const bool wraps = x.rank() == 2 && c.flag("wrap");
    const Sym length = wraps ? ceilDiv(x.numel(), x.size(1) + 1) : min(x.size(0), x.size(1));
    const Tensor target = c.builder().view(x, {length}, [&](const Index& i) {
      return wraps ? unflatten(i[0] * (x.size(1) + 1), x.shape) : Index(x.rank(), i[0]);
    });
    c.builder().write(target, c.tensor("fill_value"));
    return x;
  });
}

}  // namespace

void addRearrangingOperators(OperatorTable& ops) {
  ops.add("repeat (self, repeats)",
          [](const Call& c) { return tile(c.self(), c.sizes("repeats")); });
  ops.add("tile (self, dims)", [](const Call& c) { return tile(c.self(), c.sizes("dims")); });
  ops.add("flip (self, dims)", [](const Call& c) { return flip(c.self(), c.integers("dims")); });
  ops.add("flipud (self)", [](const Call& c) { return flip(c.self(), {0}); });
  ops.add("fliplr (self)", [](const Call& c) { return flip(c.self(), {1}); });
  ops.add("rot90 (self, k=1, dims=[0,1])", rotate);
  ops.add("roll (self, shifts, dims=[])",
          [](const Call& c) { return roll(c.self(), c.sizes("shifts"), c.integers("dims")); });
  ops.add("fft_fftshift (self, dim=None)", swappingHalves(false));
  ops.add("fft_ifftshift (self, dim=None)", swappingHalves(true));
  addDiagonals(ops);
}

}  // namespace aotc::lowering
