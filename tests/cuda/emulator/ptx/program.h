// PTX, decoded once into instructions that each act on a whole warp.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace emulator::ptx {

constexpr int kLanes = 32;
constexpr uint32_t kAllLanes = ~0U;

struct Instruction;
struct Warp;
using Handler = void (*)(const Instruction&, Warp&);

/// Where the 32 values of a register or a constant lie in a warp's registers. A predicate takes a
/// byte for each lane, of which the lowest bit counts.
using Slot = uint32_t;

enum class Space : uint8_t { Generic, Global, Shared, Local, Parameter };

enum class Flow : uint8_t {
  Next,
  Jump,
  /// To `immediate`, for the lanes whose predicate in `slots[0]` is true, or false.
  JumpIf,
  JumpUnless,
  Exit,
  /// Waits for the live lanes that the masks in `slots[0]` name.
  Members,
  /// Waits for all 32 lanes.
  WholeWarp,
  /// Waits for the block's live threads.
  Barrier,
};

/// What a statement is counted as. Of its instructions, all but the first have `None`.
enum class Kind : uint8_t {
  None,
  Move,
  Integer,
  Division,
  Float,
  Double,
  Function,
  Conversion,
  Matrix,
  Memory,
  Shuffle,
  Barrier,
  Branch,
  Count,
};

/// How an instruction uses the memory at `slots[0]` plus `immediate`.
enum class Access : uint8_t { None, Load, Store, Atomic, Copy, Matrices };

struct Instruction {
  Handler run = nullptr;
  Flow flow = Flow::Next;
  Space space = Space::Generic;
  Kind kind = Kind::None;
  Access access : 3 = Access::None;
  /// For each lane.
  uint8_t accessBytes : 5 = 0;
  uint32_t line = 0;
  std::array<Slot, 14> slots{};
  int64_t immediate = 0;
  /// What `run` wraps, if anything.
  Handler inner = nullptr;
};

/// Shared and local variables lie far apart, so that each has bounds of its own.
constexpr int kVariableBits = 20;
/// Their generic addresses start here.
constexpr uint64_t kSharedBase = uint64_t{2} << 60;
constexpr uint64_t kLocalBase = uint64_t{3} << 60;

struct Variable {
  std::string name;
  /// In its own space. It has the alignment that was declared, and no more.
  uint64_t address = 0;
  /// In the memory of a block, a thread or the parameters.
  uint32_t offset = 0;
  /// 0 for the shared memory whose size a launch gives.
  uint32_t bytes = 0;
};

struct Variables {
  std::vector<Variable> list;
  uint32_t bytes = 0;
};

struct Constant {
  Slot slot;
  int bytes;
  uint64_t value;
};

/// The first four have x, y and z.
enum class Special { Thread, BlockSize, Block, GridSize, Lane, Warp };

struct SpecialRegister {
  Slot slot;
  Special which;
  int axis;
};

using Extent = std::array<uint32_t, 3>;
inline uint64_t volume(const Extent& extent) { return uint64_t{extent[0]} * extent[1] * extent[2]; }

struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  uint32_t registerBytes = 0;
  std::vector<Constant> constants;
  std::vector<SpecialRegister> specials;
  Variables parameters, shared, local;
  uint64_t maxThreads = 1024;
  /// Zeros, unless only one size of block will do.
  Extent requiredBlock{};
};

struct Program {
  Program() = default;
  Program(const Program&) = delete;
  ~Program();

  std::string source;
  /// Such as 70 for version 7.0, and 80 for sm_80.
  int version = 0;
  int target = 0;
  std::vector<Kernel> kernels;
  /// The memory of its global and constant variables.
  std::vector<uint64_t> allocations;
};

/// Fails with CUDA_ERROR_INVALID_PTX, naming the line, at anything that cannot be executed.
std::unique_ptr<Program> parse(std::string_view source, int device);

struct Launch {
  Extent grid{}, block{};
  uint32_t dynamicSharedBytes = 0;
  std::vector<char> parameters;
};

/// Runs blocks one at a time, and their warps in turns, in an order that follows from the seed.
/// A fault names the kernel, the line and the block.
void execute(const Program& program, const Kernel& kernel, const Launch& launch, int device);

}  // namespace emulator::ptx
