// Control flow, and what the lanes of a warp do together. `slots[0]` is the mask of members.
#include <cuda.h>

#include <algorithm>

#include "tests/cuda/emulator/ptx/decoder.h"
#include "tests/cuda/emulator/state.h"

namespace emulator::ptx {
namespace {

enum Shuffle { kUp, kDown, kButterfly, kIndex };

uint32_t members(const Instruction& instruction, const Warp& warp, int lane) {
  return warp.lanes<uint32_t>(instruction.slots[0])[lane] & warp.active;
}

/// What is read from a lane that does not take part is undefined, and here it is poison.
void shuffle(const Instruction& instruction, Warp& warp) {
  const auto& slots = instruction.slots;
  uint32_t results[kLanes];
  uint8_t inRange[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int operand = warp.lanes<int>(slots[4])[lane] & 31;
    const int limits = warp.lanes<int>(slots[5])[lane], segment = limits >> 8 & 31;
    const int first = lane & segment, bound = first | (limits & 31 & ~segment);
    int from = first | (operand & ~segment);
    if (instruction.immediate == kUp) from = lane - operand;
    if (instruction.immediate == kDown) from = lane + operand;
    if (instruction.immediate == kButterfly) from = lane ^ operand;
    inRange[lane] = instruction.immediate == kUp ? from >= bound : from <= bound;
    if (!inRange[lane]) from = lane;
    const bool defined = members(instruction, warp, lane) >> from & 1;
    results[lane] = defined ? warp.lanes<uint32_t>(slots[3])[from] : ~0U;
  }
  warp.set(slots[1], results);
  warp.set(slots[2], inRange);
}

void decodeShuffle(Decoder& d) {
  const int mode = d.takeOneOf({"up", "down", "bfly", "idx"});
  if (!d.take("sync") || !d.take("b32") || mode < 0) reject("this needs .sync, a mode and .b32");
  const std::vector<Operand> targets = d.operand(0).elements();
  Instruction& made = d.emit(
      shuffle, {d.source(d.operand(4), 4), d.target(targets[0], 4),
                targets.size() > 1 ? d.target(targets[1], 1) : d.scratch(1),
                d.source(d.operand(1), 4), d.source(d.operand(2), 4), d.source(d.operand(3), 4)});
  made.flow = Flow::Members;
  made.immediate = mode;
}

/// `F` gives a lane's result from the members that voted yes, and all members.
template <class F>
void vote(Decoder& d, F /*decide*/) {
  using Result = decltype(F{}(0, 0));
  const Handler handler = [](const Instruction& instruction, Warp& warp) {
    const uint32_t yes = warp.ballot(instruction.slots[2]);
    Result results[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t all = members(instruction, warp, lane);
      results[lane] = F{}(yes & all, all);
    }
    warp.set(instruction.slots[1], results);
  };
  d.emit(handler, {d.source(d.operand(2), 4), d.target(d.operand(0), sizeof(Result)),
                   d.source(d.operand(1), 1)})
      .flow = Flow::Members;
}

void decodeVote(Decoder& d) {
  if (!d.take("sync")) reject("this needs .sync");
  d.takeType();
  switch (d.takeOneOf({"all", "any", "uni", "ballot"})) {
    case 0: return vote(d, [](uint32_t yes, uint32_t all) { return yes == all; });
    case 1: return vote(d, [](uint32_t yes, uint32_t) { return yes != 0; });
    case 2: return vote(d, [](uint32_t yes, uint32_t all) { return yes == 0 || yes == all; });
    case 3: return vote(d, [](uint32_t yes, uint32_t) { return yes; });
    default: reject("the mode is missing");
  }
}

template <class T>
void reduce(const Instruction& instruction, Warp& warp) {
  const T* values = warp.lanes<T>(instruction.slots[2]);
  T results[kLanes] = {};
  forEachLane(warp.active, [&](int lane) {
    T& a = results[lane] = values[lane];
    forEachLane(members(instruction, warp, lane) & ~(1U << lane), [&](int other) {
      const T b = values[other];
      const T choices[] = {a + b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b};
      a = choices[instruction.immediate];
    });
  });
  warp.set(instruction.slots[1], results);
}

void decodeReduction(Decoder& d) {
  const int operation = d.takeOneOf({"add", "min", "max", "and", "or", "xor"});
  if (!d.take("sync") || operation < 0) reject("this needs .sync and an operation");
  Instruction& made =
      d.emit(d.takeType().kind == Type::Signed ? reduce<int32_t> : reduce<uint32_t>,
             {d.source(d.operand(2), 4), d.target(d.operand(0), 4), d.source(d.operand(1), 4)});
  made.flow = Flow::Members;
  made.immediate = operation;
}

void decodeBarrier(Decoder& d) {
  d.take("cta");
  d.take("aligned");
  if (!d.take("sync") || d.operandCount() != 1) {
    reject("only barriers for a whole block or within a warp are emulated");
  }
  if (d.take("warp")) {
    d.emit(nullptr, {d.source(d.operand(0), 4)}).flow = Flow::Members;
  } else {
    d.emit(nullptr).flow = Flow::Barrier;
  }
}

}  // namespace

void addWarpOpcodes(Opcodes& opcodes) {
  opcodes["shfl"] = decodeShuffle;
  opcodes["vote"] = decodeVote;
  opcodes["redux"] = decodeReduction;
  opcodes["bar"] = opcodes["barrier"] = decodeBarrier;
  opcodes["bra"] = [](Decoder& d) {
    d.take("uni");
    d.jump(d.operand(0));
  };
  opcodes["ret"] = opcodes["exit"] = [](Decoder& d) {
    d.take("uni");
    d.emit(nullptr).flow = Flow::Exit;
  };
  opcodes["trap"] = [](Decoder& d) {
    d.emit([](const Instruction&, Warp&) { violate(CUDA_ERROR_LAUNCH_FAILED, "trapped"); });
  };
  opcodes["activemask"] = [](Decoder& d) {
    d.take("b32");
    const Handler handler = [](const Instruction& instruction, Warp& warp) {
      uint32_t results[kLanes];
      std::fill_n(results, kLanes, warp.active);
      warp.set(instruction.slots[0], results);
    };
    d.emit(handler, {d.target(d.operand(0), 4)});
  };
}

}  // namespace emulator::ptx
