#include "kernels/codegen/strided.h"

#include <algorithm>

namespace aotc::kernels {
namespace {

std::optional<int> shortStride(const Expr& load, const Sym& variable) {
  if (variable.constant()) return std::nullopt;
  const std::optional<Sym> stride = strideOf(load->indices.at(0), variable);
  if (!stride || !stride->constant() || std::abs(stride->hint()) > 2) return std::nullopt;
  return static_cast<int>(stride->hint());
}

}  // namespace

std::optional<Val> loadByShuffle(Emitter& emitter, const Expr& load) {
  Code& code = emitter.code();
  const Lanes lanes = emitter.lanes();
  const int count = lanes.count;
  if (count == 1 || !code.target().threads->hasVectorUnit) return std::nullopt;
  const int stride = shortStride(load, lanes.variable).value_or(0);
  if (stride == 0 || stride == 1) return std::nullopt;
  const Val rest = emitter.index(load->indices[0] - lanes.variable * stride);
  if (rest.lanes > 1) return std::nullopt;

  // The second vector ends with the last element, so that nothing past that is touched.
  const int reach = std::abs(stride) * (count - 1);
  const int second = reach + 1 - count;
  const int lowest = std::min(stride * (count - 1), 0);
  std::vector<int> positions(count);
  // For each lane of the two, the lane that wants it, or else one that is masked off.
  std::vector<int> owners(2 * static_cast<size_t>(count), count);
  for (int lane = 0; lane < count; ++lane) {
    const int offset = stride * lane - lowest;
    positions[lane] = offset < count ? offset : count + offset - second;
    owners[positions[lane]] = lane;
  }
  const Val start =
      emitter.operand(load->source, load.dtype()) + rest + lanes.first * stride + lowest;
  const auto vector = [&](int which) {
    Mask mask;
    if (lanes.mask) {
      const auto own = owners.begin() + which * count;
      mask = code.shuffle(code.splat(*lanes.mask, count),
                          code.splat(code.integer(0, DType::Bool), count), {own, own + count});
    }
    return code.load(start + which * second, count, mask);
  };
  const Val low = vector(0);
  return code.shuffle(low, second == 0 ? low : vector(1), positions);
}

int64_t countFarLoads(const Expr& x, const Sym& variable) {
  return std::ranges::count_if(findAll(x, Op::Load), [&](const Expr& load) {
    return load.uses(variable) && !shortStride(load, variable);
  });
}

}  // namespace aotc::kernels
