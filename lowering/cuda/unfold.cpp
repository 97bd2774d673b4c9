#include "lowering/cuda/unfold.h"

#include <bit>

#include "lowering/ops/copies.h"

namespace aotc::lowering {
namespace {

constexpr int64_t kVectorBytes = 16;
/// Of an unfolded input whose windows overlap.
constexpr int64_t kMostChannels = 32;

/// Whether the same padding on both sides gives its result.
bool padsEvenly(const Convolution& c) {
  for (size_t d = 0; d < c.places.size(); ++d) {
    const Sym slack =
        c.input.shape[d + 2] + 2 * c.padding[d] - (c.kernel[d] - 1) * c.dilation[d] - 1;
    if (c.padding[d].bounds().min < 0 || floorDiv(slack, c.stride[d]) + 1 != c.places[d])
      return false;
  }
  return true;
}

/// How many of the last dimensions. The copy of the input grows by the overlap of their windows.
size_t dimensionsToUnfold(const Convolution& c, int64_t lanes) {
  const bool usesTensorCores = isHalf(c.product.lhs.dtype) || c.product.tf32;
  const std::optional<int64_t> channels = c.inputsPerGroup.constant();
  if (!usesTensorCores || c.groups != 1 || !channels || *channels % lanes == 0 ||
      product(c.kernel).constant().value_or(1) == 1) {
    return 0;
  }
  bool overlaps = false;
  for (size_t d = 0; d < c.kernel.size(); ++d) overlaps |= c.kernel[d].hint() > c.stride[d].hint();
  if (!overlaps) return c.kernel.size();
  return *channels * c.kernel.back().hint() <= kMostChannels ? 1 : 0;
}

/// A few are a power of two, as the depth of a kernel's tile is.
int64_t paddedChannels(int64_t used, int64_t lanes) {
  if (used > kMostChannels) return (used + lanes - 1) / lanes * lanes;
  return std::max<int64_t>(std::bit_ceil<uint64_t>(used), lanes);
}

}  // namespace

Unfolded::Operand Unfolded::Operand::of(const Tensor& x) {
  return {x.shape, [x](const Index& i) { return std::pair(Sym(1), x(i)); }};
}

Unfolded unfold(const Convolution& c) {
  Unfolded made{Unfolded::Operand::of(c.input), Unfolded::Operand::of(c.weight),
                c.product.window.value()};
  const int64_t lanes = kVectorBytes / byteSize(c.product.lhs.dtype);
  const size_t dims = c.kernel.size();
  const size_t kept = dims - dimensionsToUnfold(c, lanes);
  if (kept == dims && padsEvenly(c)) return made;

  // A new channel is a tap along those dimensions and an old channel. Both operands have zeros in
  // any that fill up a vector, so no NaN reaches further than it did.
  const Shape parts = concat(sliceOf(c.kernel, kept, dims), {c.input.size(1)});
  const Sym used = product(parts);
  const Sym channels = kept == dims ? used : paddedChannels(used.hint(), lanes);
  for (size_t d = 0; d < dims; ++d) {
    made.window.image[d] = d < kept ? c.reach(d) : c.places[d];
    made.window.padding[d] = 0;
    if (d >= kept) made.window.stride[d] = made.window.dilation[d] = 1;
  }
  made.input = {concat({c.input.size(0), channels}, made.window.image), [=, &c](const Index& i) {
                  const Index part = unflatten(i[1], parts);
                  Index place = Convolution::spatial(i);
                  for (size_t d = kept; d < dims; ++d)
                    place[d] = place[d] * c.stride[d] + part[d - kept] * c.dilation[d];
                  const Index at = c.unpadded(i[0], part.back(), place);
                  return std::pair(less(i[1], used) * isInside(c.input, at, 2), c.input(at));
                }};
  if (kept == dims) return made;
  const Shape kernel = concat(sliceOf(c.kernel, 0, kept), Shape(dims - kept, 1));
  made.weight = {concat({c.weight.size(0), channels}, kernel), [=, &c](const Index& i) {
                   const Index part = unflatten(i[1], parts);
                   const Index tap = concat(sliceOf(i, 2, 2 + kept), without(part, dims - kept));
                   return std::pair(less(i[1], used), c.weight(concat({i[0], part.back()}, tap)));
                 }};
  return made;
}

}  // namespace aotc::lowering
