#include "tests/cuda/emulator/ptx/decoder.h"

#include <cuda.h>

#include <algorithm>
#include <charconv>

#include "tests/cuda/emulator/ptx/meter.h"
#include "tests/cuda/emulator/state.h"

namespace emulator::ptx {
namespace {

void (*findOpcode(std::string_view name, bool floating))(Decoder&) {
  static const auto& tables = *[] {
    auto* made = new std::array<Opcodes, 2>;
    for (auto add : {addIntegerOpcodes, addBitOpcodes, addComparisonOpcodes, addConversionOpcodes,
                     addMemoryOpcodes, addWarpOpcodes, addMatrixOpcodes}) {
      add((*made)[0]);
    }
    (*made)[1] = (*made)[0];
    addFloatOpcodes((*made)[1]);
    return made;
  }();
  const auto found = tables[floating].find(name);
  if (found == tables[floating].end()) reject("unknown instruction");
  return found->second;
}

std::string quoted(std::string_view name) { return "'" + std::string(name) + "'"; }

}  // namespace

void reject(const std::string& why) { throw Failure{CUDA_ERROR_INVALID_PTX, why}; }

std::optional<Type> typeNamed(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"b32", {Type::Bits, 4}},      {"b64", {Type::Bits, 8}},   {"f32", {Type::Float, 4}},
      {"s32", {Type::Signed, 4}},    {"s64", {Type::Signed, 8}}, {"u32", {Type::Unsigned, 4}},
      {"u64", {Type::Unsigned, 8}},  {"f64", {Type::Float, 8}},  {"pred", {Type::Predicate, 1}},
      {"b16", {Type::Bits, 2}},      {"s16", {Type::Signed, 2}}, {"u16", {Type::Unsigned, 2}},
      {"b8", {Type::Bits, 1}},       {"s8", {Type::Signed, 1}},  {"u8", {Type::Unsigned, 1}},
      {"f16", {Type::Half, 2}},      {"f16x2", {Type::Half, 4}}, {"bf16", {Type::BFloat, 2}},
      {"bf16x2", {Type::BFloat, 4}}, {"tf32", {Type::Tf32, 4}},
  };
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

Handler resize(Type from, int bytes) {
  if (!from.isInteger()) from.kind = Type::Bits;
  return withInteger(from, [&]<class From>(From) {
    return withBits(
        bytes, []<class To>(To) { return lanewise([](From x) { return static_cast<To>(x); }); });
  });
}

Decoder::Decoder(Kernel& kernel, Symbols ofModule) : kernel_(kernel), scopes_(1) {
  scopes_.back().symbols = std::move(ofModule);
}

void Decoder::declareRegisters(std::string_view name, int bytes, uint64_t count) {
  if (count) {
    scopes_.front().families[name] = {bytes, count};
  } else {
    scopes_.front().registers[name] = {newSlot(bytes), bytes};
  }
}

void Decoder::declareSymbol(std::string_view name, const Symbol& symbol) {
  scopes_.front().symbols[name] = symbol;
  if (symbol.space == Space::Parameter) addressOf(name);
}

void Decoder::label(std::string_view name) {
  if (!labels_.emplace(name, kernel_.code.size()).second) reject("a second label " + quoted(name));
}

void Decoder::decode(const Statement& statement) {
  statement_ = &statement;
  scratchInUse_ = {};
  modifiers_.clear();
  std::string_view name = statement.opcode;
  for (size_t dot; (dot = name.rfind('.')) != std::string_view::npos; name = name.substr(0, dot)) {
    modifiers_.insert(modifiers_.begin(), name.substr(dot + 1));
  }

  const Kind kind = kindOf(name, modifiers_);
  // Only jumps are conditional, so any other guard jumps over its statement.
  const bool skips = statement.guard && name != "bra";
  const size_t start = kernel_.code.size();
  if (skips) {
    emit(nullptr, {target(*statement.guard, 1)}).flow =
        statement.guard->negated ? Flow::JumpIf : Flow::JumpUnless;
  }
  const auto type = modifiers_.empty() ? std::nullopt : typeNamed(modifiers_.back());
  findOpcode(name, type && (type->kind == Type::Float || type->isNarrowFloat()))(*this);
  if (!modifiers_.empty()) reject("unknown modifier " + quoted(modifiers_[0]));
  kernel_.code.insert(kernel_.code.end(), afterwards_.begin(), afterwards_.end());
  afterwards_.clear();
  if (start < kernel_.code.size()) kernel_.code[start].kind = kind;
  if (skips) kernel_.code[start].immediate = std::ssize(kernel_.code);
}

void Decoder::finish() {
  kernel_.code.push_back({.flow = Flow::Exit});
  for (const Jump& jump : jumps_) {
    const auto found = labels_.find(jump.label);
    if (found == labels_.end()) reject("no label " + quoted(jump.label));
    kernel_.code[jump.instruction].immediate = static_cast<int64_t>(found->second);
  }
  if (kernel_.shared.bytes > 48 << 10) reject("more than 48 KiB of static shared memory");
  if (kernel_.local.bytes > 512 << 10) reject("more than 512 KiB of local memory");
  if (kernel_.parameters.bytes > 4096) reject("more than 4096 bytes of parameters");
}

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::find(modifiers_, modifier) != modifiers_.end();
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Decoder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (const std::string_view& choice : choices) {
    if (take(choice)) return static_cast<int>(&choice - choices.begin());
  }
  return -1;
}

Type Decoder::takeType() {
  for (const std::string_view modifier : modifiers_) {
    if (const auto type = typeNamed(modifier)) {
      take(modifier);
      return *type;
    }
  }
  reject("a type is missing");
}

Space Decoder::takeSpace() {
  constexpr Space kSpaces[] = {Space::Generic, Space::Global, Space::Global,   Space::Shared,
                               Space::Shared,  Space::Local,  Space::Parameter};
  return kSpaces[1 + takeOneOf({"global", "const", "shared", "shared::cta", "local", "param"})];
}

const Operand& Decoder::operand(size_t index) const {
  if (index >= operandCount()) reject("an operand is missing");
  return statement_->operands[index];
}

Slot Decoder::newSlot(int bytes) {
  return std::exchange(kernel_.registerBytes, kernel_.registerBytes + kLanes * bytes);
}

const Decoder::Register* Decoder::findRegister(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (Scope& scope : scopes_) {
    if (const auto found = scope.registers.find(name); found != scope.registers.end()) {
      return &found->second;
    }
    const auto family = scope.families.find(stem);
    if (family == scope.families.end()) continue;
    uint64_t number = ~uint64_t{0};
    std::from_chars(name.data() + stem.size(), name.data() + name.size(), number);
    const auto [bytes, count] = family->second;
    if (number < count) return &(scope.registers[name] = {newSlot(bytes), bytes});
  }
  constexpr std::string_view kSpecials[] = {"%tid",    "%ntid",   "%ctaid",
                                            "%nctaid", "%laneid", "%warpid"};
  const auto* special = std::ranges::find(kSpecials, name.substr(0, name.find('.')));
  if (special == std::end(kSpecials)) return nullptr;
  const int axis = name.ends_with(".z") ? 2 : name.ends_with(".y") ? 1 : 0;
  kernel_.specials.push_back({newSlot(4), static_cast<Special>(special - kSpecials), axis});
  return &(scopes_.back().registers[name] = {kernel_.specials.back().slot, 4});
}

uint64_t Decoder::addressOf(std::string_view name) {
  for (Scope& scope : scopes_) {
    const auto found = scope.symbols.find(name);
    if (found == scope.symbols.end()) continue;
    Symbol& symbol = found->second;
    if (symbol.address) return symbol.address;
    Variables& all = symbol.space == Space::Shared  ? kernel_.shared
                     : symbol.space == Space::Local ? kernel_.local
                                                    : kernel_.parameters;
    const uint32_t offset = (all.bytes + symbol.alignment - 1) & -symbol.alignment;
    symbol.address =
        ((all.list.size() + 1) << kVariableBits) + (1 << (kVariableBits - 2)) + symbol.alignment;
    all.list.push_back({std::string(name), symbol.address, offset, symbol.bytes});
    all.bytes = offset + symbol.bytes;
    return symbol.address;
  }
  reject(quoted(name) + " is not declared");
}

Slot Decoder::source(const Operand& operand, int bytes) {
  switch (operand.kind) {
    case Operand::Integer: return constant(operand.value, bytes);
    case Operand::Float:
      if (bytes != 8) return constant(operand.value, bytes);
      return constant(std::bit_cast<uint64_t>(
                          double{std::bit_cast<float>(static_cast<uint32_t>(operand.value))}),
                      8);
    case Operand::Double:
      if (bytes == 8) return constant(operand.value, 8);
      return constant(
          std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(operand.value))), bytes);
    case Operand::List: reject("a list cannot stand here");
    case Operand::Name: break;
  }
  if (operand.name == "WARP_SZ") return constant(kLanes, bytes);
  if (!findRegister(operand.name)) return constant(addressOf(operand.name) + operand.value, bytes);
  const Slot slot = target(operand, bytes);
  return operand.negated ? compute([](uint8_t x) -> uint8_t { return ~x; }, slot) : slot;
}

Slot Decoder::target(const Operand& operand, int bytes) {
  if (operand.name == "_") return scratch(bytes);
  const Register* found = findRegister(operand.name);
  if (!found) reject(quoted(operand.name) + " is not a register");
  if (found->bytes != bytes) reject(quoted(operand.name) + " has the wrong size");
  return found->slot;
}

Slot Decoder::looseSource(const Operand& operand, Type type) {
  const Register* found = findRegister(operand.name);
  if (!found || found->bytes <= type.bytes) return source(operand, type.bytes);
  return emit(resize({Type::Bits, found->bytes}, type.bytes), {scratch(type.bytes), found->slot})
      .slots[0];
}

Slot Decoder::looseTarget(const Operand& operand, Type type) {
  const Register* found = findRegister(operand.name);
  if (!found || found->bytes <= type.bytes) return target(operand, type.bytes);
  const Slot narrow = scratch(type.bytes);
  afterwards_.push_back({.run = resize(type, found->bytes), .slots = {found->slot, narrow}});
  return narrow;
}

Slot Decoder::address(const Operand& operand) {
  if (operand.kind == Operand::Integer) return constant(0, 8);
  const Register* found = findRegister(operand.name);
  if (!found) return constant(addressOf(operand.name), 8);
  if (found->bytes == 8) return found->slot;
  return compute([](int32_t x) -> int64_t { return x; }, target(operand, 4));
}

Slot Decoder::scratch(int bytes) {
  std::vector<Slot>& pool = scratch_[bytes];
  if (scratchInUse_[bytes] == pool.size()) pool.push_back(newSlot(bytes));
  return pool[scratchInUse_[bytes]++];
}

Slot Decoder::constant(uint64_t value, int bytes) {
  const auto [place, isNew] = constants_.try_emplace({value, bytes});
  if (isNew) kernel_.constants.push_back({place->second = newSlot(bytes), bytes, value});
  return place->second;
}

Slot Decoder::carry() {
  if (!carry_) carry_ = newSlot(1);
  return *carry_;
}

Instruction& Decoder::emit(Handler handler, std::initializer_list<Slot> slots) {
  kernel_.code.push_back({.run = handler, .line = statement_->line});
  std::ranges::copy(slots, last().slots.begin());
  return last();
}

void Decoder::jump(const Operand& label) {
  jumps_.push_back({kernel_.code.size(), label.name});
  if (const auto& guard = statement_->guard) {
    emit(nullptr, {target(*guard, 1)}).flow = guard->negated ? Flow::JumpUnless : Flow::JumpIf;
  } else {
    emit(nullptr).flow = Flow::Jump;
  }
}

void Decoder::mapOperands(Handler handler, const int* bytes, size_t count) {
  if (operandCount() != count) reject("the number of operands is wrong");
  decltype(Instruction::slots) slots{target(operand(0), bytes[0])};
  for (size_t index = 1; index < count; ++index) {
    slots[index] = source(operand(index), bytes[index]);
  }
  emit(handler).slots = slots;
}

}  // namespace emulator::ptx
