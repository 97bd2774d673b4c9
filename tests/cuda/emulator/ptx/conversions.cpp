#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/cuda/emulator/floats.h"
#include "tests/cuda/emulator/ptx/float_steps.h"

namespace emulator::ptx {
namespace {

/// Clamps to the range. NaN gives 0, or only the highest bit if either type has 64 bits.
template <class To, class From>
To toInteger(From x) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(x)) {
    return sizeof(To) == 8 || sizeof(From) == 8 ? uint64_t{1} << (8 * sizeof(To) - 1) : 0;
  }
  if (x <= static_cast<From>(Limits::min())) return Limits::min();
  return x >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(x);
}

Slot extendTo64(Decoder& d, Slot slot, Type type) {
  return type.bytes == 8 ? slot : d.emit(resize(type, 8), {d.scratch(8), slot}).slots[0];
}

template <class Visit>
Slot withLong(Type type, const Visit& visit) {
  return type.kind == Type::Signed ? visit(int64_t{}) : visit(uint64_t{});
}

void betweenIntegers(Decoder& d, Type to, Type from, Slot value) {
  if (!d.take("sat")) {
    d.emit(resize(from, to.bytes), {d.scratch(to.bytes), value});
    return;
  }
  value = extendTo64(d, value, from);
  withLong(from, [&]<class From>(From) {
    return withInteger(to, [&]<class To>(To) {
      return d.compute<true>(
          [](From x) -> To {
            using Limits = std::numeric_limits<To>;
            return std::clamp<__int128>(x, Limits::min(), Limits::max());
          },
          value);
    });
  });
}

Slot roundToWhole(Decoder& d, Slot value, Type type) {
  const int rounding = d.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  return withFloat(type, [&]<class T>(T) {
    switch (rounding) {
      case 0: return d.compute([](T x) { return std::nearbyint(x); }, value);
      case 1: return d.compute([](T x) { return std::trunc(x); }, value);
      case 2: return d.compute([](T x) { return std::floor(x); }, value);
      case 3: return d.compute([](T x) { return std::ceil(x); }, value);
      default: return value;
    }
  });
}

/// To float64 if `to` is that, and otherwise to float32, ready for any further rounding.
template <class From>
Slot toFloat(Decoder& d, Slot value, Type to, Rounding rounding) {
  if (to.isNarrowFloat()) {
    if constexpr (std::is_same_v<From, float>) return value;
    return d.compute<true>([](From x) { return roundToOdd<long double>(x); }, value);
  }
  const Slot result = withFloat(to, [&]<class To>(To) {
    return d.compute([](From x) { return static_cast<To>(x); }, value);
  });
  roundLastStep(d, rounding);
  return result;
}

void convert(Decoder& d) {
  const Type to = d.takeType(), from = d.takeType();
  const bool flushes = d.take("ftz");
  const auto read = [&](size_t index) {
    Slot value = d.looseSource(d.operand(index), from);
    if (from.isInteger()) return value;
    if (flushes && from.kind == Type::Float && from.bytes == 4) {
      value = flushSubnormals(d, value, from);
    }
    return roundToWhole(d, widen(d, value, from, 0), from);
  };

  if (to.kind == Type::Tf32 && d.take("rna")) {
    d.compute([](float x) { return roundToTf32(x); }, read(1));
  } else if (to.isInteger() && from.isInteger()) {
    betweenIntegers(d, to, from, read(1));
  } else if (to.isInteger()) {
    d.take("sat");
    const Slot value = read(1);
    withFloat(from, [&]<class From>(From) {
      return withInteger(to, [&]<class To>(To) {
        return d.compute<true>([](From x) { return toInteger<To>(x); }, value);
      });
    });
  } else {
    const Rounding rounding = takeRounding(d);
    const bool saturates = d.take("sat"), rectifies = d.take("relu");
    Slot parts[2] = {};
    for (int part = 0; part < valueCount(to); ++part) {
      Slot value = from.isInteger() ? extendTo64(d, read(1 + part), from) : read(1 + part);
      const auto change = [&]<class From>(From) { return toFloat<From>(d, value, to, rounding); };
      value = from.isInteger() ? withLong(from, change) : withFloat(from, change);
      if (flushes && to.kind == Type::Float && to.bytes == 4) value = flushSubnormals(d, value, to);
      value = clampResult(d, value, to, saturates, rectifies);
      parts[part] = to.isNarrowFloat() ? narrow(d, value, to, rounding) : value;
    }
    // The first operand goes to the upper half.
    if (valueCount(to) == 2) packPair(d, parts[1], parts[0]);
  }
  d.deliver(d.looseTarget(d.operand(0), to));
}

void convertAddress(Decoder& d) {
  const bool fromGeneric = d.take("to");
  const Space space = d.takeSpace();
  if (!d.take("u64")) reject("addresses have 64 bits");
  const uint64_t base = space == Space::Shared  ? kSharedBase
                        : space == Space::Local ? kLocalBase
                                                : 0;
  d.compute([](uint64_t a, uint64_t b) { return a + b; }, d.source(d.operand(1), 8),
            d.constant(fromGeneric ? -base : base, 8));
  d.deliver(d.target(d.operand(0), 8));
}

}  // namespace

void addConversionOpcodes(Opcodes& opcodes) {
  opcodes["cvt"] = convert;
  opcodes["cvta"] = convertAddress;
}

}  // namespace emulator::ptx
