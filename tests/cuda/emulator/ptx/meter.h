// Counts what hardware would charge a launch for. `Launch` in tests/cuda/emulated.py says what each
// figure means.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>

#include "tests/cuda/emulator/ptx/warp.h"

namespace emulator::ptx {

/// The kind of a statement, from the parts of its opcode.
Kind kindOf(std::string_view name, std::span<const std::string_view> modifiers);

class Meter {
 public:
  Meter(const Kernel& kernel, const Launch& launch);

  /// To be called before the active lanes execute it, since a load may overwrite its own address.
  void observe(const Instruction& instruction, const Warp& warp);
  /// `part` is the same for the neighbouring blocks of a sample.
  void finishBlock(uint64_t part);

  /// A JSON object. If only some blocks were run, their counts are scaled to the whole grid.
  std::string report() const;

 private:
  /// One direction's global accesses.
  struct Traffic {
    /// The bytes that the current block has used of each sector, as bits.
    std::unordered_map<uint64_t, uint32_t> used;
    /// The part of the sample that has touched each sector, or nothing if several have.
    std::unordered_map<uint64_t, std::optional<uint64_t>> visitors;
    int64_t bytes = 0, sectors = 0;

    void finishBlock(uint64_t part);
    double footprint(double scale) const;
  };
  struct Progress {
    int64_t instructions = 0, roundTrips = 0;
    bool isLoading = false;
  };

  void observeAccess(const Instruction& instruction, const Warp& warp);
  /// Takes a bit for each lane, and each one's address and width.
  template <class Width>
  void chargeGlobal(Traffic& traffic, uint32_t lanes, const uint64_t* addresses, Width width);
  void chargeShared(uint32_t lanes, const uint64_t* addresses, int bytes);

  const Kernel& kernel_;
  const Launch& launch_;
  Traffic reads_, writes_;
  std::unordered_map<const Warp*, Progress> warps_;
  Progress longest_;
  std::array<int64_t, static_cast<size_t>(Kind::Count)> instructions_{};
  int64_t blocksRun_ = 0, idleBlocks_ = 0, requestedSectors_ = 0, localBytes_ = 0;
  int64_t wavefronts_ = 0, bankConflicts_ = 0;
};

}  // namespace emulator::ptx
