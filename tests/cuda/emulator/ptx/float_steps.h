// Steps that arithmetic, comparison and conversion share. The narrow types are computed as float32.
#pragma once

#include "tests/cuda/emulator/ptx/decoder.h"

namespace emulator::ptx {

enum class Rounding { Nearest, Zero, Down, Up };

/// `Nearest`, if there is no such modifier.
Rounding takeRounding(Decoder& d);

/// Makes the last step round that way.
void roundLastStep(Decoder& d, Rounding rounding);

/// How many values a register of this type holds.
inline int valueCount(Type type) { return type.isNarrowFloat() ? type.bytes / 2 : 1; }

/// One of the values in `slot`, as float32 unless it is float64.
Slot widen(Decoder& d, Slot slot, Type type, int part);

/// From float32 to the 16 bits of one value of `type`.
Slot narrow(Decoder& d, Slot slot, Type type, Rounding rounding);

Slot packPair(Decoder& d, Slot low, Slot high);

/// These take what `widen` gave for `type`. Subnormal numbers become zeros of the same sign.
Slot flushSubnormals(Decoder& d, Slot slot, Type type);
/// Applies .sat and .relu, if they are present.
Slot clampResult(Decoder& d, Slot slot, Type type, bool saturates, bool rectifies);

/// Calls `visit` with a value of the type that `widen` gives.
template <class Visit>
auto withFloat(Type type, const Visit& visit) {
  return type.bytes == 8 ? visit(double{}) : visit(float{});
}

}  // namespace emulator::ptx
