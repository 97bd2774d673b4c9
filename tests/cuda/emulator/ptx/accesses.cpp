// Loads, stores, atomics and asynchronous copies. `slots[0]` plus `immediate` is the address.
#include <cuda.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/cuda/emulator/floats.h"
#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/ptx/decoder.h"
#include "tests/cuda/emulator/state.h"

namespace emulator::ptx {
namespace {

using Slots = decltype(Instruction::slots);

/// Calls `visit` with each active lane and the memory that it addresses.
template <class Visit>
void forEachAccess(const Instruction& instruction, const Warp& warp, uint32_t bytes, int twist,
                   const Visit& visit) {
  Accessor memory(warp, instruction.space, bytes);
  const uint64_t* addresses = warp.lanes<uint64_t>(instruction.slots[0]);
  const uint64_t offset = instruction.immediate;
  const uint32_t active = warp.active;
  for (int turn = 0; turn < kLanes; ++turn) {
    const int lane = turn ^ twist;
    if (active >> lane & 1) visit(lane, memory.at(addresses[lane] + offset, lane));
  }
}

template <class T, int kCount, bool kStores>
void transfer(const Instruction& instruction, Warp& warp) {
  T* values[kCount];
  for (int part = 0; part < kCount; ++part) {
    values[part] = warp.lanes<T>(instruction.slots[1 + part]);
  }
  forEachAccess(instruction, warp, kCount * sizeof(T), kStores ? warp.twist : 0,
                [&](int lane, char* data) {
                  for (int part = 0; part < kCount; ++part) {
                    if constexpr (kStores) {
                      std::memcpy(data + part * sizeof(T), &values[part][lane], sizeof(T));
                    } else {
                      std::memcpy(&values[part][lane], data + part * sizeof(T), sizeof(T));
                    }
                  }
                });
}

/// Every lane reads the same address.
template <class T>
void loadUniform(const Instruction& instruction, Warp& warp) {
  const uint64_t address = *warp.lanes<uint64_t>(instruction.slots[0]) + instruction.immediate;
  T value, values[kLanes];
  std::memcpy(&value, Accessor(warp, instruction.space, sizeof(T)).at(address, 0), sizeof(T));
  std::fill_n(values, kLanes, value);
  warp.set(instruction.slots[1], values);
}

/// Memory is sequentially consistent here, and has no caches.
void ignoreHints(Decoder& d) {
  d.takeOneOf({"volatile", "weak", "relaxed", "acquire", "release", "acq_rel", "sc"});
  d.takeOneOf({"cta", "gpu", "sys", "gl"});
  d.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  d.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
}

void emitAccess(Decoder& d, Handler handler, Access access, int bytes, const Operand& address,
                Slots slots) {
  slots[0] = d.address(address);
  Instruction& made = d.emit(handler);
  made.slots = slots;
  made.space = d.takeSpace();
  made.access = access;
  made.accessBytes = bytes;
  made.immediate = static_cast<int64_t>(address.value);
}

template <bool kStores>
void loadOrStore(Decoder& d) {
  ignoreHints(d);
  if (!kStores) d.take("nc");
  if (kStores && (d.has("param") || d.has("const"))) reject("this space cannot be written");
  const int count = 1 << (1 + d.takeOneOf({"v2", "v4"}));
  const Type type = d.takeType();
  const std::vector<Operand> values = d.operand(kStores ? 1 : 0).elements();
  if (std::ssize(values) != count || count * type.bytes > 16) reject("the vector is wrong");
  Slots slots{};
  for (int part = 0; part < count; ++part) {
    slots[1 + part] =
        kStores ? d.looseSource(values[part], type) : d.looseTarget(values[part], type);
  }
  const Operand& address = d.operand(kStores ? 0 : 1);
  const bool uniform = d.has("param") && !address.name.starts_with('%');
  const Handler handler = withBits(type.bytes, [&]<class T>(T) -> Handler {
    if (count == 1) return uniform ? loadUniform<T> : transfer<T, 1, kStores>;
    return count == 2 ? transfer<T, 2, kStores> : transfer<T, 4, kStores>;
  });
  emitAccess(d, handler, kStores ? Access::Store : Access::Load, count * type.bytes, address,
             slots);
}

/// `F` gives the new contents from the old and the operands.
template <class T, class F>
Handler atomic(F /*update*/) {
  return [](const Instruction& instruction, Warp& warp) {
    forEachAccess(instruction, warp, sizeof(T), warp.twist, [&](int lane, char* data) {
      T old;
      std::memcpy(&old, data, sizeof old);
      const T updated = F{}(old, warp.lanes<T>(instruction.slots[2])[lane],
                            warp.lanes<T>(instruction.slots[3])[lane]);
      std::memcpy(data, &updated, sizeof updated);
      warp.lanes<T>(instruction.slots[1])[lane] = old;
    });
  };
}

template <class Format>
Handler narrowAtomicAdd(Decoder& d, Type type) {
  static constexpr auto kAdd = [](uint16_t a, uint16_t b, uint16_t = 0) -> uint32_t {
    return Format::narrow(Format::widen(a) + Format::widen(b));
  };
  if (!d.take("noftz")) reject("this needs .noftz");
  if (type.bytes == 2) return atomic<uint16_t>(kAdd);
  return atomic<uint32_t>(
      [](uint32_t a, uint32_t b, uint32_t) { return kAdd(a >> 16, b >> 16) << 16 | kAdd(a, b); });
}

Handler floatAtomic(Decoder& d, Type type) {
  if (!d.take("add")) reject("floating types can only be added");
  if (type.kind == Type::Half) return narrowAtomicAdd<Half>(d, type);
  if (type.kind == Type::BFloat) return narrowAtomicAdd<BFloat>(d, type);
  if (type.bytes == 8) return atomic<double>([](double a, double b, double) { return a + b; });
  if (d.has("shared")) return atomic<float>([](float a, float b, float) { return a + b; });
  // In global memory, the hardware flushes subnormal numbers.
  return atomic<float>([](float a, float b, float) {
    const auto flush = [](float x) {
      return std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.F, x) : x;
    };
    return flush(flush(a) + flush(b));
  });
}

Handler integerAtomic(Decoder& d, Type type) {
  if (d.has("min") || d.has("max")) {
    return withInteger(type, [&]<class T>(T) {
      if (d.takeOneOf({"min", "max"})) return atomic<T>([](T a, T b, T) { return a > b ? a : b; });
      return atomic<T>([](T a, T b, T) { return a < b ? a : b; });
    });
  }
  return withBits(type.bytes, [&]<class T>(T) {
    switch (d.takeOneOf({"add", "and", "or", "xor", "exch", "cas", "inc", "dec"})) {
      case 0: return atomic<T>([](T a, T b, T) { return a + b; });
      case 1: return atomic<T>([](T a, T b, T) { return a & b; });
      case 2: return atomic<T>([](T a, T b, T) { return a | b; });
      case 3: return atomic<T>([](T a, T b, T) { return a ^ b; });
      case 4: return atomic<T>([](T, T b, T) { return b; });
      case 5: return atomic<T>([](T a, T b, T c) { return a == b ? c : a; });
      case 6: return atomic<T>([](T a, T b, T) { return a >= b ? 0 : a + 1; });
      case 7: return atomic<T>([](T a, T b, T) { return a == 0 || a > b ? b : a - 1; });
      default: reject("the operation is missing");
    }
  });
}

template <bool kReturns>
void decodeAtomic(Decoder& d) {
  ignoreHints(d);
  const Type type = d.takeType();
  if (d.has("local")) reject("local memory has no atomics");
  const size_t first = kReturns ? 2 : 1;
  const Slots slots{0, kReturns ? d.target(d.operand(0), type.bytes) : d.scratch(type.bytes),
                    d.source(d.operand(first), type.bytes),
                    d.source(d.operand(first + d.has("cas")), type.bytes)};
  emitAccess(d, type.isInteger() ? integerAtomic(d, type) : floatAtomic(d, type), Access::Atomic,
             type.bytes, d.operand(first - 1), slots);
}

/// The destination holds poison until the copy is waited for.
void startCopies(const Instruction& instruction, Warp& warp) {
  const uint32_t bytes = *warp.lanes<uint32_t>(instruction.slots[2]);
  forEachAccess(instruction, warp, bytes, 0, [&](int lane, char* to) {
    const uint64_t from = warp.lanes<uint64_t>(instruction.slots[1])[lane];
    const uint32_t read = warp.lanes<uint32_t>(instruction.slots[3])[lane];
    require(read <= bytes, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the source is larger than the copy");
    require(from % bytes == 0, CUDA_ERROR_MISALIGNED_ADDRESS, "the source is misaligned");
    warp.copies.push_back({to, read ? access(warp.block->device, from, read) : nullptr,
                           static_cast<uint8_t>(bytes), static_cast<uint8_t>(read),
                           static_cast<uint8_t>(lane), warp.committedGroups[lane]});
    std::memset(to, kPoison, bytes);
  });
}

void commitCopies(const Instruction& /*instruction*/, Warp& warp) {
  forEachLane(warp.active, [&](int lane) { ++warp.committedGroups[lane]; });
}

void awaitCopies(const Instruction& instruction, Warp& warp) {
  std::erase_if(warp.copies, [&](const AsyncCopy& copy) {
    const bool due = (warp.active >> copy.lane & 1) &&
                     copy.group + instruction.immediate < warp.committedGroups[copy.lane];
    if (due) {
      std::memset(copy.to, 0, copy.bytes);
      std::copy_n(copy.from, copy.bytesRead, copy.to);
    }
    return due;
  });
}

void asyncCopy(Decoder& d) {
  if (!d.take("async")) reject("unknown instruction");
  if (d.take("commit_group")) {
    d.emit(commitCopies);
  } else if (d.take("wait_group")) {
    d.emit(awaitCopies).immediate = static_cast<int64_t>(d.operand(0).value);
  } else if (d.take("wait_all")) {
    d.emit(commitCopies);
    d.emit(awaitCopies);
  } else {
    const uint64_t bytes = d.operand(2).value;
    if (bytes != 16 && (d.has("cg") || (bytes != 4 && bytes != 8))) reject("the size is wrong");
    ignoreHints(d);
    d.take("global");
    const Slot from = d.compute([](uint64_t a, uint64_t b) { return a + b; },
                                d.address(d.operand(1)), d.constant(d.operand(1).value, 8));
    emitAccess(d, startCopies, Access::Copy, static_cast<int>(bytes), d.operand(0),
               {0, from, d.constant(bytes, 4), d.source(d.operand(d.operandCount() - 1), 4)});
  }
}

}  // namespace

void addMemoryOpcodes(Opcodes& opcodes) {
  opcodes["ld"] = opcodes["ldu"] = loadOrStore<false>;
  opcodes["st"] = loadOrStore<true>;
  opcodes["atom"] = decodeAtomic<true>;
  opcodes["red"] = decodeAtomic<false>;
  opcodes["cp"] = asyncCopy;
  opcodes["membar"] = opcodes["fence"] = ignoreHints;
}

}  // namespace emulator::ptx
