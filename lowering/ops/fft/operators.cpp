// torch.fft, and the three operators that it decomposes to.
#include "lowering/ops/fft/operators.h"

#include <algorithm>
#include <cmath>

#include "lowering/ops/complex/parts.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/fft/offer.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::fft {
namespace {

Expr scaleOf(const Fourier& how) {
  const Sym count = how.normalization == Normalization::None ? 1 : product(how.lengths);
  const Expr divisor = cast(indexValue(count), DType::F64);
  const bool takesRoot = how.normalization == Normalization::RootOfCount;
  if (!count.constant()) return 1 / (takesRoot ? sqrt(divisor) : divisor);
  return constant(DType::F64, 1 / (takesRoot ? std::sqrt(divisor->real) : divisor->real));
}

/// All the frequencies of real input: those left out are the conjugates of their mirror images.
Tensor withBothSides(const Tensor& pairs, const std::vector<int>& axes, const Sym& length) {
  const int halved = axes.back();
  const Shape shape = with(pairs.shape, halved, length);
  return pairs.builder->compute(shape, [&](const Index& i) {
    Index mirror = i;
    for (const int d : axes) mirror[d] = d == halved ? length - i[d] : mod(-i[d], shape[d]);
    const Expr other = Complex{pairs(mirror), -pairs(mirror)}.part(i.back());
    return guarded(less(i[halved], pairs.shape[halved]), pairs(i), other);
  });
}

Tensor lowered(const Call& call, Fourier how) {
  const Tensor x = call.self();
  const ir::Tensor traced = call.traced();
  if (traced.traced && !traced.shape.empty())
    how.innermost = orderOf(traced.shape, traced.traced->strides).back();
  const DType dtype = mathType(isFloat(x.dtype) ? x.dtype : traced.dtype);
  return convert(fourier(x, how, dtype), traced.dtype);
}

Normalization normalizationOf(const Call& call, Direction direction) {
  const std::string norm = call.has("norm") ? call.text("norm") : "backward";
  if (norm == "ortho") return Normalization::RootOfCount;
  if (norm != "forward" && norm != "backward") throw Unsupported("'{}' is no normalization", norm);
  const bool divides = (norm == "forward") == (direction == Direction::Forward);
  return divides ? Normalization::Count : Normalization::None;
}

/// Of the functions of torch.fft, which differ in their defaults.
Lowering transforming(Kind kind, Direction direction) {
  return [=](const Call& call) {
    const Tensor x = call.self();
    Fourier how{kind, direction, normalizationOf(call, direction)};
    if (call.has("n") || call.has("s")) how.lengths = call.sizes(call.has("n") ? "n" : "s");
    if (call.has("dim")) {
      how.dims = call.integers("dim");
    } else {
      const int count = call.has("s") ? static_cast<int>(how.lengths.size()) : x.rank();
      for (int d = x.rank() - count; d < x.rank(); ++d) how.dims.push_back(d);
    }
    how.lengths.resize(how.dims.size(), -1);
    for (size_t n = 0; n < how.dims.size(); ++n) {
      const Sym size = x.size(how.dims[n]);
      const bool isHalved = kind == Kind::ComplexToReal && n + 1 == how.dims.size();
      if (how.lengths[n] == -1) how.lengths[n] = isHalved ? (size - 1) * 2 : size;
    }
    if (kind == Kind::ComplexToComplex && !isComplex(x)) {
      how.kind = Kind::RealToComplex;
      how.isOneSided = false;
    }
    return lowered(call, how);
  };
}

/// Of ATen's own three.
Lowering transformingAs(Kind kind) {
  return [=](const Call& call) {
    const bool isForward = kind == Kind::RealToComplex || call.flag("forward");
    const int64_t normalization = call.integer("normalization");
    if (normalization < 0 || normalization > static_cast<int>(Normalization::Count))
      throw Unsupported("{} is no normalization", normalization);
    Fourier how{.kind = kind,
                .direction = isForward ? Direction::Forward : Direction::Inverse,
                .normalization = static_cast<Normalization>(normalization),
                .dims = call.integers("dim"),
                .isOneSided = call.flag("onesided")};
    for (const int64_t dim : how.dims) how.lengths.push_back(call.self().size(dim));
    if (kind == Kind::ComplexToReal && !how.dims.empty())
      how.lengths.back() = call.size("last_dim_size");
    return lowered(call, how);
  };
}

Lowering frequencies(bool isOneSided) {
  return [=](const Call& call) {
    const Sym n = call.size("n");
    const DType dtype = mathType(call.traced().dtype);
    const Expr step = 1 / (cast(indexValue(n), DType::F64) * call.scalar("d", DType::F64));
    return call.builder().compute({isOneSided ? floorDiv(n, 2) + 1 : n}, [&](const Index& i) {
      const Sym cycles = isOneSided ? i[0] : i[0] - lessEqual(n, i[0] * 2) * n;
      return cast(cast(indexValue(cycles), dtype) * cast(step, dtype), call.traced().dtype);
    });
  };
}

}  // namespace

Tensor fourier(const Tensor& x, const Fourier& how, DType dtype) {
  if (how.dims.empty()) return clone(convert(x, dtype));
  if (x.rank() == 0) throw Unsupported("a tensor of rank 0 has no dimension to transform");
  // The work is done with the dimensions in the order that they have in memory.
  const Order order = x.traced ? orderOf(x.shape, x.traced->strides) : rowMajor(x.rank());
  std::vector<int64_t> places(order.size());
  for (size_t place = 0; place < order.size(); ++place)
    places[order[place]] = static_cast<int64_t>(place);
  Tensor data = convert(permute(x, {order.begin(), order.end()}), dtype);

  std::vector<int> axes;
  std::vector<Transform> steps;
  for (size_t n = 0; n < how.dims.size(); ++n) {
    const Sym& length = how.lengths.at(n);
    x.builder->require(less(0, length), "there is no Fourier transform of {0} points", length);
    axes.push_back(static_cast<int>(places[x.axis(how.dims[n])]));
    steps.push_back({.kind = n + 1 == how.dims.size() ? how.kind : Kind::ComplexToComplex,
                     .direction = how.direction,
                     .axis = axes.back(),
                     .length = length,
                     .scale = constant(DType::F64, 1)});
    if (less(length, data.shape[axes.back()]) == 1) data = narrow(data, axes.back(), 0, length);
  }
  // Real numbers are read first, or written last. Otherwise the innermost dimension comes first.
  std::ranges::sort(steps, {}, [](const Transform& step) {
    return std::tuple(step.kind != Kind::RealToComplex, step.kind == Kind::ComplexToReal,
                      -step.axis);
  });
  steps.front().scale = scaleOf(how);
  steps.back().storesAlongAxis = how.innermost == order[steps.back().axis];

  if (how.kind != Kind::RealToComplex) data = pairsOf(data);
  data = offerTransforms(data, steps, [&] {
    Tensor result = data;
    for (const Transform& step : steps) result = transform(result, step);
    return result;
  });
  if (how.kind == Kind::RealToComplex && !how.isOneSided)
    data = withBothSides(data, axes, how.lengths.back());
  return permute(how.kind == Kind::ComplexToReal ? data : fromPairs(data), places);
}

void addFourierOperators(OperatorTable& ops) {
  const auto add = [&](std::string_view name, Kind kind, Direction direction) {
    ops.add({fmt::format("fft_{} (self, n=None, dim=-1, norm=None)", name),
             fmt::format("fft_{}2 (self, s=None, dim=[-2,-1], norm=None)", name),
             fmt::format("fft_{}n (self, s=None, dim=None, norm=None)", name)},
            transforming(kind, direction));
  };
  add("fft", Kind::ComplexToComplex, Direction::Forward);
  add("ifft", Kind::ComplexToComplex, Direction::Inverse);
  add("rfft", Kind::RealToComplex, Direction::Forward);
  add("irfft", Kind::ComplexToReal, Direction::Inverse);
  add("hfft", Kind::ComplexToReal, Direction::Forward);
  add("ihfft", Kind::RealToComplex, Direction::Inverse);
  ops.add("_fft_c2c (self, dim, normalization, forward)", transformingAs(Kind::ComplexToComplex));
  ops.add("_fft_r2c (self, dim, normalization, onesided)", transformingAs(Kind::RealToComplex));
  ops.add("_fft_c2r (self, dim, normalization, last_dim_size)",
          transformingAs(Kind::ComplexToReal));
  ops.add(fmt::format("fft_fftfreq (n, d=1.0, {})", kTensorOptions), frequencies(false));
  ops.add(fmt::format("fft_rfftfreq (n, d=1.0, {})", kTensorOptions), frequencies(true));
  addShortTimeOperators(ops);
}

}  // namespace aotc::lowering::fft
