#include "kernels/codegen/shuffles.h"

#include <algorithm>

namespace aotc::kernels {
namespace {

constexpr int64_t kWidestStride = 4;

/// Otherwise a masked load is a branch for each lane.
bool masksLoads(const Target& target, DType dtype) {
  return target.has(byteSize(dtype) >= 4 ? loader::feature::kAvx2 : loader::feature::kAvx512);
}

Val reversed(const Val& x) {
  return shuffled(x, x, x.lanes, [&](int i) { return x.lanes - 1 - i; });
}

}  // namespace

Val shuffled(const Val& a, const Val& b, int lanes, const std::function<int(int)>& source) {
  std::vector<int> positions(lanes);
  for (int i = 0; i < lanes; ++i) positions[i] = source(i);
  return a.code->shuffle(a, b, positions);
}

std::optional<Val> loadStrided(const Val& first, int64_t stride, int lanes, const Mask& mask) {
  Code& code = *first.code;
  if (!code.target().threads->hasVectorUnit || (mask && !masksLoads(code.target(), first.dtype)))
    return std::nullopt;
  if (stride < 0 && stride >= -kWidestStride) {
    const std::optional<Val> forward =
        loadStrided(first + stride * (lanes - 1), -stride, lanes, mask ? reversed(*mask) : Mask());
    return forward ? std::optional(reversed(*forward)) : std::nullopt;
  }
  if (stride == 1) return code.load(first, lanes, mask);
  if (stride < 2 || stride > kWidestStride || stride > lanes) return std::nullopt;

  const auto step = static_cast<int>(stride);
  std::optional<Val> result;
  for (int part = 0; part < step; ++part) {
    // The last part overlaps the one before, so as to end at the last element.
    const int start = std::min(part * lanes, (lanes - 1) * (step - 1));
    Mask wanted;
    if (mask) {
      const Val none = code.splat(code.integer(0, DType::Bool), lanes);
      wanted = shuffled(*mask, none, lanes, [&](int i) {
        return (start + i) % step == 0 ? (start + i) / step : lanes;
      });
    }
    const Val loaded = code.load(first + start, lanes, wanted);
    result = shuffled(result.value_or(loaded), loaded, lanes, [&](int i) {
      const int place = i * step - start;
      return place >= 0 && place < lanes ? lanes + place : i;
    });
  }
  return result;
}

}  // namespace aotc::kernels
