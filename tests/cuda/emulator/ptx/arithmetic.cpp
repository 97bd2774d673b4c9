// Floating-point arithmetic. Instructions marked .approx are as accurate as the C library.
#include <cmath>
#include <limits>

#include "tests/cuda/emulator/floats.h"
#include "tests/cuda/emulator/ptx/float_steps.h"

namespace emulator::ptx {
namespace {

/// Wraps `handler`, which acts on float32 or float64, in what the type and the modifiers call for.
void decodeArithmetic(Decoder& d, Type type, size_t arity, Handler handler) {
  if (d.operandCount() != arity + 1) reject("the number of operands is wrong");
  const Rounding rounding = takeRounding(d);
  const bool flushes = d.take("ftz"), saturates = d.take("sat"), rectifies = d.take("relu");
  Slot results[2] = {};
  for (int part = 0; part < valueCount(type); ++part) {
    decltype(Instruction::slots) slots{d.scratch(type.bytes == 8 ? 8 : 4)};
    for (size_t index = 1; index <= arity; ++index) {
      slots[index] = widen(d, d.source(d.operand(index), type.bytes), type, part);
      if (flushes) slots[index] = flushSubnormals(d, slots[index], type);
    }
    d.emit(handler).slots = slots;
    roundLastStep(d, rounding);
    Slot result = flushes ? flushSubnormals(d, slots[0], type) : slots[0];
    result = clampResult(d, result, type, saturates, rectifies);
    results[part] = type.isNarrowFloat() ? narrow(d, result, type, rounding) : result;
  }
  if (valueCount(type) == 2) packPair(d, results[0], results[1]);
  d.deliver(d.target(d.operand(0), type.bytes));
}

/// `F` is a generic lambda.
template <size_t kArity, bool kCostly = false, class F>
void arithmetic(Decoder& d, F /*function*/) {
  const Type type = d.takeType();
  decodeArithmetic(d, type, kArity, withFloat(type, []<class T>(T) {
                     if constexpr (kArity == 1) {
                       return lanewise<kCostly>([](T a) -> T { return F{}(a); });
                     } else if constexpr (kArity == 2) {
                       return lanewise<kCostly>([](T a, T b) -> T { return F{}(a, b); });
                     } else {
                       return lanewise<kCostly>([](T a, T b, T c) -> T { return F{}(a, b, c); });
                     }
                   }));
}

template <class F>
void approximate(Decoder& d, F function) {
  if (!d.take("approx")) reject("this needs .approx");
  arithmetic<1, true>(d, function);
}

void fusedMultiplyAdd(Decoder& d) {
  if (d.has("f32") || d.has("f64")) {
    return arithmetic<3>(d, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  }
  // The product is exact, and so is the error of the sum. Together they give one rounding.
  decodeArithmetic(
      d, d.takeType(), 3, lanewise<true>([](float a, float b, float c) {
        const double product = double{a} * b, sum = product + c;
        const double part = sum - product;
        const double error = (product - (sum - part)) + (c - part);
        const bool inexact = error > 0 || error < 0;
        const bool even = std::bit_cast<uint64_t>(sum) % 2 == 0;
        return roundToOdd(inexact && even ? std::nextafter(sum, error * HUGE_VAL) : sum);
      }));
}

/// -0 is less than +0. A NaN is passed over, unless the instruction has .NaN.
template <bool kGreatest>
void extreme(Decoder& d) {
  static constexpr auto kChoose = [](auto a, auto b) {
    const bool less = a < b || (a == b && std::signbit(a));
    return std::isnan(a) ? b : std::isnan(b) ? a : less != kGreatest ? a : b;
  };
  if (!d.take("NaN")) return arithmetic<2>(d, kChoose);
  arithmetic<2>(d, []<class T>(T a, T b) {
    return std::isnan(a) || std::isnan(b) ? std::numeric_limits<T>::quiet_NaN() : kChoose(a, b);
  });
}

void divide(Decoder& d) {
  if (d.takeOneOf({"approx", "full"}) != 0) {
    return arithmetic<2>(d, [](auto a, auto b) { return a / b; });
  }
  arithmetic<2>(d, [](auto a, auto b) { return std::abs(b) > 0x1p126F ? a * (0 / b) : a / b; });
}

void testProperty(Decoder& d) {
  enum : uint32_t { kNan = 1, kInfinite = 2, kSubnormal = 4, kNormal = 8 };
  constexpr uint32_t kSets[] = {kSubnormal | kNormal, kInfinite, ~kNan, kNan, kNormal, kSubnormal};
  const int which =
      d.takeOneOf({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  if (which < 0) reject("the property is missing");
  const Type type = d.takeType();
  withFloat(type, [&]<class T>(T) {
    return d.compute<true>(
        [](T x, uint32_t set) -> uint8_t {
          // PTX counts zero as normal.
          const int kind = std::fpclassify(x);
          return (set & (kind == FP_NAN         ? kNan
                         : kind == FP_INFINITE  ? kInfinite
                         : kind == FP_SUBNORMAL ? kSubnormal
                                                : kNormal)) != 0;
        },
        d.source(d.operand(1), type.bytes), d.constant(kSets[which], 4));
  });
  d.deliver(d.target(d.operand(0), 1));
}

}  // namespace

void addFloatOpcodes(Opcodes& opcodes) {
  opcodes["add"] = [](Decoder& d) { arithmetic<2>(d, [](auto a, auto b) { return a + b; }); };
  opcodes["sub"] = [](Decoder& d) { arithmetic<2>(d, [](auto a, auto b) { return a - b; }); };
  opcodes["mul"] = [](Decoder& d) { arithmetic<2>(d, [](auto a, auto b) { return a * b; }); };
  opcodes["neg"] = [](Decoder& d) { arithmetic<1>(d, [](auto a) { return -a; }); };
  opcodes["abs"] = [](Decoder& d) { arithmetic<1>(d, [](auto a) { return std::abs(a); }); };
  opcodes["fma"] = opcodes["mad"] = fusedMultiplyAdd;
  opcodes["div"] = divide;
  opcodes["min"] = extreme<false>;
  opcodes["max"] = extreme<true>;
  opcodes["testp"] = testProperty;
  opcodes["copysign"] = [](Decoder& d) {
    arithmetic<2>(d, [](auto sign, auto magnitude) { return std::copysign(magnitude, sign); });
  };
  opcodes["rcp"] = [](Decoder& d) {
    d.take("approx");
    arithmetic<1>(d, [](auto a) { return 1 / a; });
  };
  opcodes["sqrt"] = [](Decoder& d) {
    d.take("approx");
    arithmetic<1>(d, [](auto a) { return std::sqrt(a); });
  };
  opcodes["rsqrt"] = [](Decoder& d) { approximate(d, [](double a) { return 1 / std::sqrt(a); }); };
  opcodes["ex2"] = [](Decoder& d) { approximate(d, [](auto a) { return std::exp2(a); }); };
  opcodes["lg2"] = [](Decoder& d) { approximate(d, [](auto a) { return std::log2(a); }); };
  opcodes["sin"] = [](Decoder& d) { approximate(d, [](auto a) { return std::sin(a); }); };
  opcodes["cos"] = [](Decoder& d) { approximate(d, [](auto a) { return std::cos(a); }); };
  opcodes["tanh"] = [](Decoder& d) { approximate(d, [](auto a) { return std::tanh(a); }); };
}

}  // namespace emulator::ptx
