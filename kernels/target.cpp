#include "kernels/target.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "support/compiler_error.h"
#include "support/spelling.h"

namespace aotc::kernels {
namespace {

constexpr std::string_view kX86 = "x86_64-unknown-linux-gnu";
constexpr std::string_view kArm = "aarch64-unknown-linux-gnu";

// LLVM uses AVX2's gather instructions only when it tunes for a processor that has fast ones.
constexpr std::array<Target, 4> kTargets = {{
    {"x86-64-v2", kX86, "x86-64-v2", "x86-64-v2", 16, 16, false, false},
    {"x86-64-v3", kX86, "x86-64-v3", "skylake", 32, 16, true, true},
    {"x86-64-v4", kX86, "x86-64-v4", "icelake-server", 64, 32, true, true},
    {"aarch64", kArm, "generic", "neoverse-n1", 16, 32, true, true},
}};

}  // namespace

const Target& findTarget(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
    known.push_back(target.name);
  }
  known.emplace_back("native");
  throw UserError("there is no target '{}'; expected one of {}{}", name, fmt::join(known, ", "),
                  support::didYouMean(name, known));
}

const Target& lowestOf(const Target& family) {
  return *std::ranges::find(kTargets, family.triple, &Target::triple);
}

Target preparationTarget(const Target& family) {
  const Target& lowest = lowestOf(family);
  // All that shapes the arithmetic is the same in every family.
  return {"exact", lowest.triple, lowest.cpu, lowest.tuning, 16, 16, false, false};
}

const Target& ptxTarget() {
  static constexpr Target kPtx = {
      "ptx", "nvptx64-nvidia-cuda", "sm_80", "sm_80", 16, 64, true, true, true};
  return kPtx;
}

Target baselineOf(const Target& target) {
  Target baseline = target;
  if (target.triple == kX86) baseline.cpu = "x86-64";
  return baseline;
}

}  // namespace aotc::kernels
