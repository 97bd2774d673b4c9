// Turns the statements of one kernel into instructions. A statement may become several: modifiers
// such as .ftz and .sat, and registers wider than their type, are steps of their own.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "tests/cuda/emulator/ptx/warp.h"

namespace emulator::ptx {

struct Type {
  enum Kind { Bits, Unsigned, Signed, Float, Half, BFloat, Tf32, Predicate } kind;
  /// Of a whole register, which for the types that end in x2 holds two values.
  int bytes;

  bool isInteger() const { return kind <= Signed; }
  bool isNarrowFloat() const { return kind == Half || kind == BFloat; }
};

std::optional<Type> typeNamed(std::string_view name);

struct Operand {
  /// `Float` and `Double` are literals. `List` is `{a, b}` or `a|b`.
  enum Kind { Name, Integer, Float, Double, List } kind = Name;
  std::string_view name;
  bool negated = false;
  /// A literal's bits, or what is added to an address.
  uint64_t value = 0;
  std::vector<Operand> parts;

  /// The parts of a list, or else the operand alone.
  std::vector<Operand> elements() const { return kind == List ? parts : std::vector{*this}; }
};

struct Statement {
  uint32_t line = 0;
  std::optional<Operand> guard;
  /// With its modifiers.
  std::string_view opcode;
  std::vector<Operand> operands;
};

/// Something that has an address.
struct Symbol {
  Space space = Space::Global;
  uint32_t bytes = 0;
  uint32_t alignment = 1;
  /// 0 until the kernel first uses it.
  uint64_t address = 0;
};
using Symbols = std::unordered_map<std::string_view, Symbol>;

[[noreturn]] void reject(const std::string& why);

namespace detail {

template <class F, class Signature = decltype(&F::operator())>
struct Lanewise;

template <class F, class Result, class... Sources>
struct Lanewise<F, Result (F::*)(Sources...) const> {
  static constexpr int kBytes[] = {sizeof(Result), sizeof(Sources)...};

  template <bool kCostly>
  static void run(const Instruction& instruction, Warp& warp) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      Result results[kLanes];
      const auto compute = [&](int lane) {
        results[lane] = F{}(warp.lanes<Sources>(instruction.slots[kIndex + 1])[lane]...);
      };
      if constexpr (kCostly) {
        std::memset(results, 0, sizeof results);
        forEachLane(warp.active, compute);
      } else {
        for (int lane = 0; lane < kLanes; ++lane) compute(lane);
      }
      warp.set(instruction.slots[0], results);
    }(std::index_sequence_for<Sources...>());
  }
};

}  // namespace detail

/// The handler that computes `slots[0]` from the slots after it. `F` is a lambda that captures
/// nothing. It is given the junk in inactive lanes too, unless it is marked as costly.
template <bool kCostly = false, class F>
Handler lanewise(F /*function*/) {
  return detail::Lanewise<F>::template run<kCostly>;
}

class Decoder {
 public:
  Decoder(Kernel& kernel, Symbols ofModule);

  // For the parser.

  void openScope() { scopes_.emplace_front(); }
  void closeScope() { scopes_.pop_front(); }
  /// With a count, declares that many registers whose names end in numbers.
  void declareRegisters(std::string_view name, int bytes, uint64_t count);
  void declareSymbol(std::string_view name, const Symbol& symbol);
  void label(std::string_view name);
  void decode(const Statement& statement);
  void finish();

  // For the instructions. Every modifier must be taken, or the statement is rejected.

  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  /// The position among `choices` of the one that was present, or -1.
  int takeOneOf(std::initializer_list<std::string_view> choices);
  Type takeType();
  Space takeSpace();

  size_t operandCount() const { return statement_->operands.size(); }
  const Operand& operand(size_t index) const;

  /// These want a register of exactly that size.
  Slot source(const Operand& operand, int bytes);
  Slot target(const Operand& operand, int bytes);
  /// These allow a wider one, which is truncated first or extended afterwards.
  Slot looseSource(const Operand& operand, Type type);
  Slot looseTarget(const Operand& operand, Type type);
  /// 64 bits, to which `operand.value` is still to be added.
  Slot address(const Operand& operand);

  /// Lasts until the end of the statement.
  Slot scratch(int bytes);
  Slot constant(uint64_t value, int bytes);
  Slot carry();

  Instruction& emit(Handler handler, std::initializer_list<Slot> slots = {});
  Instruction& last() { return kernel_.code.back(); }
  void jump(const Operand& label);

  /// Decodes a statement whose operands are the result and the parameters of `function`.
  template <bool kCostly = false, class F>
  void map(F function) {
    const auto& bytes = detail::Lanewise<F>::kBytes;
    mapOperands(lanewise<kCostly>(function), bytes, std::size(bytes));
  }

  /// Emits a step whose result is in a new scratch register.
  template <bool kCostly = false, class F, class... Slots>
  Slot compute(F function, Slots... sources) {
    const Slot result = scratch(detail::Lanewise<F>::kBytes[0]);
    emit(lanewise<kCostly>(function), {result, sources...});
    return result;
  }

  /// Makes the last step, which `compute` emitted, write to `slot`.
  void deliver(Slot slot) { last().slots[0] = slot; }

 private:
  struct Register {
    Slot slot;
    int bytes;
  };
  struct Family {
    int bytes;
    uint64_t count;
  };
  struct Scope {
    std::unordered_map<std::string_view, Register> registers;
    std::unordered_map<std::string_view, Family> families;
    Symbols symbols;
  };
  struct Jump {
    size_t instruction;
    std::string_view label;
  };

  Slot newSlot(int bytes);
  const Register* findRegister(std::string_view name);
  uint64_t addressOf(std::string_view name);
  void mapOperands(Handler handler, const int* bytes, size_t count);

  Kernel& kernel_;
  /// The innermost is first.
  std::deque<Scope> scopes_;
  std::map<std::pair<uint64_t, int>, Slot> constants_;
  /// By size, so that lanes on different paths never overlap.
  std::array<std::vector<Slot>, 9> scratch_;
  std::array<size_t, 9> scratchInUse_{};
  std::optional<Slot> carry_;
  std::unordered_map<std::string_view, size_t> labels_;
  std::vector<Jump> jumps_;

  const Statement* statement_ = nullptr;
  std::vector<std::string_view> modifiers_;
  std::vector<Instruction> afterwards_;
};

/// Calls `visit` with a value of the unsigned type of that size.
template <class Visit>
auto withBits(int bytes, const Visit& visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  return bytes == 4 ? visit(uint32_t{}) : visit(uint64_t{});
}

/// Likewise for a signed or unsigned type.
template <class Visit>
auto withInteger(Type type, const Visit& visit) {
  if (!type.isInteger()) reject("this takes an integer type");
  return withBits(type.bytes, [&]<class T>(T) {
    return type.kind == Type::Signed ? visit(std::make_signed_t<T>{}) : visit(T{});
  });
}

/// Truncates, or extends as `from` has it.
Handler resize(Type from, int bytes);

/// How each opcode is decoded, for floating types and for others. Each file adds a family.
using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder&)>;
void addIntegerOpcodes(Opcodes& opcodes);
void addBitOpcodes(Opcodes& opcodes);
void addFloatOpcodes(Opcodes& opcodes);
void addComparisonOpcodes(Opcodes& opcodes);
void addConversionOpcodes(Opcodes& opcodes);
void addMemoryOpcodes(Opcodes& opcodes);
void addWarpOpcodes(Opcodes& opcodes);
void addMatrixOpcodes(Opcodes& opcodes);

}  // namespace emulator::ptx
