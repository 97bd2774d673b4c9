#include "tests/cuda/emulator/ptx/float_steps.h"

namespace emulator::ptx {
namespace {

/// A comparison is the set of outcomes for which it holds.
enum : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

uint8_t takeComparison(Decoder& d) {
  // In the order of those sets.
  const int found = d.takeOneOf(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (found >= 0) return found + 1;
  constexpr uint8_t kUnsigned[] = {kLess, kLess | kEqual, kGreater, kGreater | kEqual};
  const int other = d.takeOneOf({"lo", "ls", "hi", "hs"});
  if (other < 0) reject("the comparison is missing");
  return kUnsigned[other];
}

template <class T>
Slot compareAs(Decoder& d, Slot a, Slot b, uint8_t outcomes) {
  return d.compute(
      [](T x, T y, uint8_t wanted) -> uint8_t {
        const uint8_t outcome = x < y ? kLess : x == y ? kEqual : x > y ? kGreater : kUnordered;
        return (wanted & outcome) != 0;
      },
      a, b, d.constant(outcomes, 1));
}

/// What `set` and `setp` have in common.
class Comparison {
 public:
  explicit Comparison(Decoder& d)
      : d_(d),
        outcomes_(takeComparison(d)),
        logic_(d.takeOneOf({"and", "or", "xor"})),
        flushes_(d.take("ftz")),
        type_(d.takeType()) {}

  int valueCount() const { return ptx::valueCount(type_); }

  /// A predicate, in a scratch register.
  Slot of(int part, bool negated = false) {
    const Slot a = value(1, part), b = value(2, part);
    const uint8_t outcomes = negated ? ~outcomes_ : outcomes_;
    const auto compare = [&]<class T>(T) { return compareAs<T>(d_, a, b, outcomes); };
    const Slot p = type_.isInteger() ? withInteger(type_, compare) : withFloat(type_, compare);
    if (logic_ < 0) return p;
    const Slot q = d_.source(d_.operand(3), 1);
    if (logic_ == 0) return d_.compute([](uint8_t x, uint8_t y) -> uint8_t { return x & y; }, p, q);
    if (logic_ == 1) return d_.compute([](uint8_t x, uint8_t y) -> uint8_t { return x | y; }, p, q);
    return d_.compute([](uint8_t x, uint8_t y) -> uint8_t { return x ^ y; }, p, q);
  }

 private:
  Slot value(size_t index, int part) {
    const Slot slot = widen(d_, d_.source(d_.operand(index), type_.bytes), type_, part);
    return flushes_ ? flushSubnormals(d_, slot, type_) : slot;
  }

  Decoder& d_;
  uint8_t outcomes_;
  int logic_;
  bool flushes_;
  Type type_;
};

void setPredicate(Decoder& d) {
  Comparison comparison(d);
  const std::vector<Operand> targets = d.operand(0).elements();
  if (targets.size() == 1) {
    comparison.of(0);
    return d.deliver(d.target(targets[0], 1));
  }
  const Slot first = comparison.of(0);
  comparison.valueCount() == 2 ? comparison.of(1) : comparison.of(0, true);
  d.deliver(d.target(targets[1], 1));
  d.emit(resize({Type::Bits, 1}, 1), {d.target(targets[0], 1), first});
}

void setValue(Decoder& d) {
  const Type result = d.takeType();
  Comparison comparison(d);
  const uint32_t truth = result.kind == Type::Float    ? 0x3f800000
                         : result.kind == Type::Half   ? 0x3c00
                         : result.kind == Type::BFloat ? 0x3f80
                                                       : ~0U;
  const int count = comparison.valueCount(), bytes = result.bytes / count;
  Slot parts[2] = {};
  for (int part = 0; part < count; ++part) {
    parts[part] = withBits(bytes, [&]<class T>(T) {
      return d.compute([](uint8_t p, T value) -> T { return p & 1 ? value : 0; },
                       comparison.of(part), d.constant(truth, bytes));
    });
  }
  if (count == 2) packPair(d, parts[0], parts[1]);
  d.deliver(d.target(d.operand(0), result.bytes));
}

}  // namespace

void addComparisonOpcodes(Opcodes& opcodes) {
  opcodes["setp"] = setPredicate;
  opcodes["set"] = setValue;
}

}  // namespace emulator::ptx
