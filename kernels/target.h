// What code generation needs to know of each target in loader/format/targets.h.
#pragma once

#include <string_view>

#include "kernels/codegen/thread_model.h"
#include "loader/format/targets.h"

namespace aotc::kernels {

struct Target {
  /// As `--target` and the metadata spell it.
  std::string_view name;
  loader::Family family;
  loader::Features features;
  // All the rest follows from those two. The first three are as LLVM spells them.
  std::string_view triple;
  std::string_view cpu;
  std::string_view tuning;
  int vectorBytes;
  int vectorRegisters;
  bool fusesMultiplyAdd;
  bool convertsHalf;
  bool roundsToBFloat16 = false;
  const ThreadModel* threads = &kHostThreads;
  /// Those that a processor which runs it may also have, for vectors of its width.
  loader::Features extensions = 0;

  bool has(loader::Features needed) const { return loader::includes(features, needed); }
  int floatLanes() const { return vectorBytes / 4; }
};

/// Throws UserError, listing the known names, if `name` is none of them.
const Target& findTarget(std::string_view name);

/// The one that runs wherever any target with the same family does.
const Target& lowestOf(const Target& family);

/// Runs where `lowestOf(family)` does, and rounds each operation on its own, so that weights are
/// prepared to the same bytes everywhere.
Target preparationTarget(const Target& family);

/// Such as 80 for "sm_80". Throws UserError, listing the known names, if `name` is none of them.
int architectureOf(std::string_view name);

/// For the few instructions that run before the loader has chosen a variant.
Target baselineOf(const Target& target);

}  // namespace aotc::kernels
