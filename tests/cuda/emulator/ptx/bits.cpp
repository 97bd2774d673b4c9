// Moves, logic, shifts and bit fields.
#include <algorithm>

#include "tests/cuda/emulator/ptx/decoder.h"

namespace emulator::ptx {
namespace {

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

template <class Whole, class Part>
void pack(const Instruction& instruction, Warp& warp) {
  Whole results[kLanes] = {};
  for (size_t part = 0; part < sizeof(Whole) / sizeof(Part); ++part) {
    const Part* values = warp.lanes<Part>(instruction.slots[1 + part]);
    for (int lane = 0; lane < kLanes; ++lane) {
      results[lane] |= Whole{values[lane]} << (part * kBits<Part>);
    }
  }
  warp.set(instruction.slots[0], results);
}

template <class Whole, class Part>
void unpack(const Instruction& instruction, Warp& warp) {
  const Whole* values = warp.lanes<Whole>(instruction.slots[0]);
  for (size_t part = 0; part < sizeof(Whole) / sizeof(Part); ++part) {
    Part results[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) results[lane] = values[lane] >> (part * kBits<Part>);
    warp.set(instruction.slots[1 + part], results);
  }
}

void move(Decoder& d) {
  const int bytes = d.takeType().bytes;
  const bool packs = d.operand(1).kind == Operand::List;
  if (!packs && d.operand(0).kind != Operand::List) {
    return withBits(bytes, [&]<class T>(T) { d.map([](T a) { return a; }); });
  }
  const std::vector<Operand>& parts = d.operand(packs).parts;
  const int count = static_cast<int>(parts.size());
  if ((count != 2 && count != 4) || count > bytes) reject("this packs two or four values");
  decltype(Instruction::slots) slots{packs ? d.target(d.operand(0), bytes)
                                           : d.source(d.operand(1), bytes)};
  for (int part = 0; part < count; ++part) {
    slots[1 + part] =
        packs ? d.source(parts[part], bytes / count) : d.target(parts[part], bytes / count);
  }
  withBits(bytes, [&]<class Whole>(Whole) {
    withBits(bytes / count, [&]<class Part>(Part) {
      if constexpr (sizeof(Part) < sizeof(Whole)) {
        d.emit(packs ? pack<Whole, Part> : unpack<Whole, Part>).slots = slots;
      }
    });
  });
}

template <class T>
T lowBits(uint32_t count) {
  return count >= kBits<T> ? static_cast<T>(-1) : static_cast<T>((uint64_t{1} << count) - 1);
}

template <class T>
T extractField(T a, uint32_t position, uint32_t length) {
  using Bits = std::make_unsigned_t<T>;
  position &= 0xff, length &= 0xff;
  if (length == 0) return 0;
  const auto bits = static_cast<Bits>(a);
  const Bits present =
      position < kBits<T> ? lowBits<Bits>(std::min(length, kBits<T> - position)) : 0;
  const bool sign =
      std::is_signed_v<T> && (bits >> std::min(position + length - 1, kBits<T> - 1) & 1);
  return (bits >> (position % kBits<T>)&present) | (sign ? ~present : 0);
}

uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  const uint64_t bytes = uint64_t{b} << 32 | a;
  uint32_t result = 0;
  for (int place = 0; place < 4; ++place) {
    const uint32_t selector = selectors >> (4 * place);
    const uint32_t byte = bytes >> (8 * (selector & 7)) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << (8 * place);
  }
  return result;
}

template <bool kLeft, bool kClamp>
void funnelShift(Decoder& d) {
  d.map([](uint32_t low, uint32_t high, uint32_t count) -> uint32_t {
    const uint64_t both = uint64_t{high} << 32 | low;
    count = kClamp ? std::min(count, 32U) : count & 31;
    return kLeft ? both << count >> 32 : both >> count;
  });
}

}  // namespace

void addBitOpcodes(Opcodes& opcodes) {
  opcodes["mov"] = move;
  opcodes["selp"] = [](Decoder& d) {
    withBits(d.takeType().bytes,
             [&]<class T>(T) { d.map([](T a, T b, uint8_t p) { return p & 1 ? a : b; }); });
  };
  opcodes["and"] = [](Decoder& d) {
    withBits(d.takeType().bytes, [&]<class T>(T) { d.map([](T a, T b) -> T { return a & b; }); });
  };
  opcodes["or"] = [](Decoder& d) {
    withBits(d.takeType().bytes, [&]<class T>(T) { d.map([](T a, T b) -> T { return a | b; }); });
  };
  opcodes["xor"] = [](Decoder& d) {
    withBits(d.takeType().bytes, [&]<class T>(T) { d.map([](T a, T b) -> T { return a ^ b; }); });
  };
  opcodes["not"] = [](Decoder& d) {
    withBits(d.takeType().bytes, [&]<class T>(T) { d.map([](T a) -> T { return ~a; }); });
  };
  opcodes["lop3"] = [](Decoder& d) {
    d.take("b32");
    d.map([](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
      uint32_t result = 0;
      for (int row = 0; row < 8; ++row) {
        result |=
            -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
      }
      return result;
    });
  };
  opcodes["shl"] = [](Decoder& d) {
    withBits(d.takeType().bytes, [&]<class T>(T) {
      d.map([](T a, uint32_t count) -> T { return count < kBits<T> ? a << count : 0; });
    });
  };
  opcodes["shr"] = [](Decoder& d) {
    withInteger(d.takeType(), [&]<class T>(T) {
      d.map([](T a, uint32_t count) -> T {
        if constexpr (std::is_signed_v<T>) return a >> std::min(count, kBits<T> - 1);
        return count < kBits<T> ? a >> count : 0;
      });
    });
  };
  opcodes["shf"] = [](Decoder& d) {
    d.take("b32");
    const bool left = d.takeOneOf({"r", "l"}) == 1;
    if (d.takeOneOf({"wrap", "clamp"}) == 1) {
      return left ? funnelShift<true, true>(d) : funnelShift<false, true>(d);
    }
    left ? funnelShift<true, false>(d) : funnelShift<false, false>(d);
  };
  opcodes["prmt"] = [](Decoder& d) {
    d.take("b32");
    d.map([](uint32_t a, uint32_t b, uint32_t selectors) { return permute(a, b, selectors); });
  };
  opcodes["bfe"] = [](Decoder& d) {
    withInteger(d.takeType(), [&]<class T>(T) {
      d.map<true>([](T a, uint32_t at, uint32_t length) { return extractField(a, at, length); });
    });
  };
  opcodes["bfi"] = [](Decoder& d) {
    withBits(d.takeType().bytes, [&]<class T>(T) {
      d.map<true>([](T field, T into, uint32_t position, uint32_t length) -> T {
        position &= 0xff;
        if (position >= kBits<T>) return into;
        const T mask = lowBits<T>(length & 0xff) << position;
        return (into & ~mask) | (field << position & mask);
      });
    });
  };
  opcodes["clz"] = [](Decoder& d) {
    withBits(d.takeType().bytes,
             [&]<class T>(T) { d.map<true>([](T a) { return std::countl_zero(a); }); });
  };
  opcodes["popc"] = [](Decoder& d) {
    withBits(d.takeType().bytes,
             [&]<class T>(T) { d.map<true>([](T a) { return std::popcount(a); }); });
  };
  opcodes["brev"] = [](Decoder& d) {
    withBits(d.takeType().bytes, [&]<class T>(T) {
      d.map<true>([](T a) {
        T result = 0;
        for (uint32_t bit = 0; bit < kBits<T>; ++bit) result = result << 1 | (a >> bit & 1);
        return result;
      });
    });
  };
  opcodes["bfind"] = [](Decoder& d) {
    withInteger(d.takeType(), [&]<class T>(T) {
      using Bits = std::make_unsigned_t<T>;
      if (d.take("shiftamt")) {
        return d.map<true>([](T a) -> int {
          const Bits bits = a < 0 ? ~a : a;
          return bits ? std::countl_zero(bits) : -1;
        });
      }
      d.map<true>([](T a) -> int { return std::bit_width<Bits>(a < 0 ? ~a : a) - 1; });
    });
  };
}

}  // namespace emulator::ptx
