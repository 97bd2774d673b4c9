// Integer arithmetic. This is compiled with -fwrapv.
#include "tests/cuda/emulator/ptx/decoder.h"

namespace emulator::ptx {
namespace {

template <class T>
using Wide =
    std::conditional_t<sizeof(T) == 8,
                       std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>,
                       std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

/// Arithmetic has no types of 8 bits.
template <class Visit>
void withArithmetic(Type type, const Visit& visit) {
  if (type.bytes == 1) reject("this takes no type of 8 bits");
  withInteger(type, [&]<class T>(T) {
    if constexpr (sizeof(T) > 1) visit(T{});
  });
}

/// For operations whose bits do not depend on the sign.
template <class Visit>
void withWord(Type type, const Visit& visit) {
  if (type.bytes == 1) reject("this takes no type of 8 bits");
  withBits(type.bytes, [&]<class T>(T) {
    if constexpr (sizeof(T) > 1) visit(T{});
  });
}

/// Adds or subtracts into operand 0, perhaps reading the carry and perhaps writing it.
template <int kSign>
void withCarry(Decoder& d, Type type, Slot a, Slot b, bool reads) {
  const Slot in = reads ? d.carry() : d.constant(0, 1);
  const Slot result = d.target(d.operand(0), type.bytes);
  withWord(type, [&]<class T>(T) {
    const Slot out = d.compute<true>(
        [](T x, T y, uint8_t c) -> uint8_t {
          return (Wide<T>{x} + kSign * (Wide<T>{y} + c)) >> (8 * sizeof(T)) & 1;
        },
        a, b, in);
    d.emit(lanewise([](T x, T y, uint8_t c) -> T { return x + kSign * (y + c); }),
           {result, a, b, in});
    if (d.take("cc")) d.emit(resize({Type::Bits, 1}, 1), {d.carry(), out});
  });
}

template <int kSign, bool kReadsCarry>
void add(Decoder& d) {
  const Type type = d.takeType();
  if (kReadsCarry || d.has("cc")) {
    return withCarry<kSign>(d, type, d.source(d.operand(1), type.bytes),
                            d.source(d.operand(2), type.bytes), kReadsCarry);
  }
  withWord(type, [&]<class T>(T) { d.map([](T a, T b) -> T { return a + kSign * b; }); });
}

/// Multiplies operands 1 and 2, and updates `type` to that of the product.
Slot multiply(Decoder& d, Type& type) {
  const Slot a = d.source(d.operand(1), type.bytes), b = d.source(d.operand(2), type.bytes);
  if (d.take("lo")) {
    withWord(type, [&]<class T>(T) { d.compute([](T x, T y) -> T { return x * y; }, a, b); });
  } else if (d.take("hi")) {
    withArithmetic(type, [&]<class T>(T) {
      d.compute([](T x, T y) -> T { return Wide<T>{x} * y >> (8 * sizeof(T)); }, a, b);
    });
  } else if (d.take("wide") && type.bytes < 8) {
    withArithmetic(type, [&]<class T>(T) {
      using Product = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
      d.compute([](T x, T y) -> Product { return Wide<T>{x} * y; }, a, b);
    });
    type.bytes *= 2;
  } else {
    reject("this needs .lo, .hi or .wide");
  }
  return d.last().slots[0];
}

template <bool kReadsCarry>
void multiplyAdd(Decoder& d) {
  Type type = d.takeType();
  const Slot product = multiply(d, type);
  const Slot addend = d.source(d.operand(3), type.bytes);
  if (kReadsCarry || d.has("cc")) return withCarry<1>(d, type, product, addend, kReadsCarry);
  withWord(type,
           [&]<class T>(T) { d.compute([](T a, T b) -> T { return a + b; }, product, addend); });
  d.deliver(d.target(d.operand(0), type.bytes));
}

/// Division by zero gives an unspecified value, and never traps.
template <bool kRemainder>
void divide(Decoder& d) {
  withArithmetic(d.takeType(), [&]<class T>(T) {
    d.map<true>([](T a, T b) -> T {
      if (b == 0) return static_cast<T>(-1);
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return kRemainder ? 0 : -a;
      return kRemainder ? a % b : a / b;
    });
  });
}

}  // namespace

void addIntegerOpcodes(Opcodes& opcodes) {
  opcodes["add"] = add<1, false>;
  opcodes["addc"] = add<1, true>;
  opcodes["sub"] = add<-1, false>;
  opcodes["subc"] = add<-1, true>;
  opcodes["mad"] = multiplyAdd<false>;
  opcodes["madc"] = multiplyAdd<true>;
  opcodes["div"] = divide<false>;
  opcodes["rem"] = divide<true>;
  opcodes["mul"] = [](Decoder& d) {
    Type type = d.takeType();
    multiply(d, type);
    d.deliver(d.target(d.operand(0), type.bytes));
  };
  opcodes["neg"] = [](Decoder& d) {
    withWord(d.takeType(), [&]<class T>(T) { d.map([](T a) -> T { return -a; }); });
  };
  opcodes["abs"] = [](Decoder& d) {
    withWord(d.takeType(), [&]<class T>(T) {
      d.map([](std::make_signed_t<T> a) -> T { return a < 0 ? -a : a; });
    });
  };
  opcodes["min"] = [](Decoder& d) {
    withArithmetic(d.takeType(),
                   [&]<class T>(T) { d.map([](T a, T b) { return a < b ? a : b; }); });
  };
  opcodes["max"] = [](Decoder& d) {
    withArithmetic(d.takeType(),
                   [&]<class T>(T) { d.map([](T a, T b) { return a > b ? a : b; }); });
  };
}

}  // namespace emulator::ptx
