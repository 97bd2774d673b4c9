// Pooling over fixed and adaptive windows.
#include "lowering/ops/copies.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/reductions.h"

namespace aotc::lowering {
namespace {

/// Windows that slide over the last dimensions of a tensor.
class Windows {
 public:
  Windows(const Call& call, int dims)
      : x_(call.self()),
        first_(x_.rank() - dims),
        kernel_(call.sizes("kernel_size", dims)),
        stride_(call.sizes("stride", dims).empty() ? kernel_ : call.sizes("stride", dims)),
        padding_(call.sizes("padding", dims)),
        dilation_(call.has("dilation") ? call.sizes("dilation", dims) : Shape(dims, 1)),
        shape_(x_.shape) {
    for (int d = 0; d < dims; ++d) {
      const Sym size = x_.shape.at(first_ + d);
      const Sym slack = size + 2 * padding_.at(d) - (kernel_.at(d) - 1) * dilation_.at(d) - 1;
      Sym last = floorDiv(slack, stride_.at(d));
      // A partial window counts unless it starts in the padding.
      if (call.flag("ceil_mode")) {
        last = min(ceilDiv(slack, stride_[d]), floorDiv(size + padding_[d] - 1, stride_[d]));
      }
      call.builder().require(lessEqual(0, last), "no window fits in a size of {0}", size);
      shape_[first_ + d] = last + 1;
    }
  }

  /// Combines the elements of each window, and then applies `finish`.
  Tensor pool(Op combine, const std::function<Expr(const Index&, const Expr&)>& finish) const {
    const Expr nothing = identityOf(combine, mathType(x_.dtype));
    return x_.builder->compute(shape_, [&](const Index& i) {
      const Expr combined = reduce(combine, kernel_, [&](const Index& k) {
        Index source = i;
        for (size_t d = 0; d < k.size(); ++d)
          source[first_ + d] = start(i, d) + k[d] * dilation_[d];
        return paddedElement(x_, source, first_, nothing);
      });
      return cast(finish(i, combined), x_.dtype);
    });
  }

  /// How many elements the window at `index` covers.
  Sym area(const Index& index, bool withPadding) const {
    Sym area = 1;
    for (size_t d = 0; d < kernel_.size(); ++d) {
      const Sym margin = withPadding ? padding_[d] : 0;
      const Sym end = min(start(index, d) + kernel_[d], x_.shape[first_ + d] + margin);
      area = area * (end - max(start(index, d), -margin));
    }
    return area;
  }

 private:
  Sym start(const Index& index, size_t d) const {
    return index[first_ + d] * stride_[d] - padding_[d];
  }

  Tensor x_;
  int first_;
  Shape kernel_;
  Shape stride_;
  Shape padding_;
  Shape dilation_;
  Shape shape_;
};

Tensor maxPool(const Call& call, int dims) {
  return Windows(call, dims).pool(Op::Max, [](const Index&, const Expr& most) { return most; });
}

Tensor averagePool(const Call& call, int dims) {
  const Windows windows(call, dims);
  return windows.pool(Op::Add, [&](const Index& i, const Expr& sum) {
    const Sym count = call.has("divisor_override")
                          ? call.size("divisor_override")
                          : windows.area(i, call.flag("count_include_pad"));
    return sum / cast(indexValue(count), sum.dtype());
  });
}

Tensor adaptiveAveragePool(const Call& call, int dims) {
  const Tensor x = call.self();
  const int first = x.rank() - dims;
  const Shape wanted = call.sizes("output_size", dims);
  Shape widest;
  for (int d = 0; d < dims; ++d) {
    const Sym size = x.shape.at(first + d);
    widest.push_back(exactDiv(size, wanted.at(d)).value_or(ceilDiv(size, wanted[d]) + 1));
  }
  return call.builder().compute(concat(sliceOf(x.shape, 0, first), wanted), [&](const Index& i) {
    Index start = i;
    Shape lengths;
    for (int d = 0; d < dims; ++d) {
      const Sym size = x.shape[first + d];
      start[first + d] = floorDiv(i[first + d] * size, wanted[d]);
      lengths.push_back(ceilDiv((i[first + d] + 1) * size, wanted[d]) - start[first + d]);
    }
    const Expr sum = reduce(Op::Add, widest, [&](const Index& k) {
      Index source = start;
      Sym inside = 1;
      for (int d = 0; d < dims; ++d) {
        source[first + d] = source[first + d] + k[d];
        inside = both(inside, less(k[d], lengths[d]));
      }
      return guarded(inside, widen(x(source)), 0);
    });
    return cast(sum / cast(indexValue(product(lengths)), sum.dtype()), x.dtype);
  });
}

}  // namespace

void addPoolOperators(OperatorTable& ops) {
  for (int dims = 1; dims <= 3; ++dims) {
    constexpr std::string_view kWindow = "self, kernel_size, stride=[], padding=0";
    ops.add(fmt::format("max_pool{}d ({}, dilation=1, ceil_mode=False)", dims, kWindow),
            [=](const Call& c) { return maxPool(c, dims); });
    ops.add(fmt::format("avg_pool{}d ({}, ceil_mode=False, count_include_pad=True{})", dims,
                        kWindow, dims > 1 ? ", divisor_override=None" : ""),
            [=](const Call& c) { return averagePool(c, dims); });
    const Lowering adaptive = [=](const Call& c) { return adaptiveAveragePool(c, dims); };
    ops.add(fmt::format("adaptive_avg_pool{}d (self, output_size)", dims), adaptive);
    if (dims > 1) ops.add(fmt::format("_adaptive_avg_pool{}d (self, output_size)", dims), adaptive);
  }
}

}  // namespace aotc::lowering
