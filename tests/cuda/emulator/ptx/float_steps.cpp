#include "tests/cuda/emulator/ptx/float_steps.h"

#include <cfenv>
#include <cmath>
#include <limits>

#include "tests/cuda/emulator/floats.h"

namespace emulator::ptx {
namespace {

void runRounded(const Instruction& instruction, Warp& warp) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[instruction.immediate]);
  instruction.inner(instruction, warp);
  std::fesetround(FE_TONEAREST);
}

template <class Format>
uint16_t narrowDirected(float x, Rounding rounding) {
  const uint16_t nearest = Format::narrow(x);
  const float rounded = Format::widen(nearest);
  if (rounded == x || x != x) return nearest;
  const bool wantsAway = rounding == (x > 0 ? Rounding::Up : Rounding::Down);
  const bool wentAway = std::abs(rounded) > std::abs(x);
  return nearest + wantsAway - wentAway;
}

template <class Visit>
Slot withFormat(Type type, const Visit& visit) {
  return type.kind == Type::Half ? visit(Half{}) : visit(BFloat{});
}

}  // namespace

Rounding takeRounding(Decoder& d) {
  const int found = d.takeOneOf({"rn", "rz", "rm", "rp"});
  return found < 0 ? Rounding::Nearest : static_cast<Rounding>(found);
}

void roundLastStep(Decoder& d, Rounding rounding) {
  if (rounding == Rounding::Nearest) return;
  d.last().inner = std::exchange(d.last().run, runRounded);
  d.last().immediate = static_cast<int64_t>(rounding);
}

Slot widen(Decoder& d, Slot slot, Type type, int part) {
  if (!type.isNarrowFloat()) return slot;
  return withFormat(type, [&]<class Format>(Format) {
    if (type.bytes == 2) return d.compute([](uint16_t x) { return Format::widen(x); }, slot);
    return d.compute([](uint32_t x, uint32_t shift) { return Format::widen(x >> shift); }, slot,
                     d.constant(16 * part, 4));
  });
}

Slot narrow(Decoder& d, Slot slot, Type type, Rounding rounding) {
  return withFormat(type, [&]<class Format>(Format) {
    if (rounding == Rounding::Nearest) {
      return d.compute([](float x) { return Format::narrow(x); }, slot);
    }
    return d.compute<true>([](float x, Rounding how) { return narrowDirected<Format>(x, how); },
                           slot, d.constant(static_cast<uint64_t>(rounding), sizeof rounding));
  });
}

Slot packPair(Decoder& d, Slot low, Slot high) {
  return d.compute([](uint16_t a, uint16_t b) { return uint32_t{b} << 16 | a; }, low, high);
}

Slot flushSubnormals(Decoder& d, Slot slot, Type type) {
  if (type.kind == Type::Half) {
    return d.compute([](float x) { return std::abs(x) < 0x1p-14F ? std::copysign(0.F, x) : x; },
                     slot);
  }
  return withFloat(type, [&]<class T>(T) {
    return d.compute(
        [](T x) { return std::abs(x) < std::numeric_limits<T>::min() ? std::copysign(T{}, x) : x; },
        slot);
  });
}

Slot clampResult(Decoder& d, Slot slot, Type type, bool saturates, bool rectifies) {
  return withFloat(type, [&]<class T>(T) {
    if (saturates) return d.compute([](T x) -> T { return x > 1 ? 1 : x > 0 ? x : 0; }, slot);
    return rectifies ? d.compute([](T x) -> T { return x <= 0 ? 0 : x; }, slot) : slot;
  });
}

}  // namespace emulator::ptx
