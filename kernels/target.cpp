#include "kernels/target.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "support/compiler_error.h"
#include "support/spelling.h"

namespace aotc::kernels {
namespace {

using loader::CpuTarget;
using loader::Family;
namespace feature = loader::feature;

constexpr Target describe(const CpuTarget& row) {
  const auto has = [&row](loader::Features needed) {
    return loader::includes(row.features, needed);
  };
  const bool isArm = row.family == Family::Arm;
  Target target{.name = row.name,
                .family = row.family,
                .features = row.features,
                .triple = isArm ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu",
                .cpu = isArm ? "generic" : row.name,
                .tuning = isArm ? "neoverse-n1" : row.name,
                .vectorBytes = 16,
                .vectorRegisters = has(feature::kAvx512) || has(feature::kNeon) ? 32 : 16,
                .fusesMultiplyAdd = has(feature::kAvx2) || has(feature::kNeon),
                .convertsHalf = has(feature::kAvx2) || has(feature::kNeon)};
  // LLVM uses AVX2's gather instructions only when it tunes for a processor that has fast ones.
  if (has(feature::kAvx512)) {
    target.tuning = "icelake-server";
    target.vectorBytes = 64;
  } else if (has(feature::kAvx2)) {
    target.tuning = "skylake";
    target.vectorBytes = 32;
  }
  for (const loader::CpuExtension& extension : loader::kCpuExtensions) {
    const bool isNarrower = extension.base == feature::kAvx2 && has(feature::kAvx512);
    if (has(extension.base) && !isNarrower) target.extensions |= extension.bit;
  }
  return target;
}

constexpr auto kTargets = [] {
  std::array<Target, loader::kCpuTargets.size()> targets{};
  std::ranges::transform(loader::kCpuTargets, targets.begin(), describe);
  return targets;
}();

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
  return findTarget(loader::lowestOf(family.family).name);
}

Target preparationTarget(const Target& family) {
  const Target& lowest = lowestOf(family);
  // All that shapes the arithmetic is the same in every family.
  return {.name = "exact",
          .family = lowest.family,
          .features = 0,
          .triple = lowest.triple,
          .cpu = lowest.cpu,
          .tuning = lowest.tuning,
          .vectorBytes = 16,
          .vectorRegisters = 16,
          .fusesMultiplyAdd = false,
          .convertsHalf = false};
}

int architectureOf(std::string_view name) {
  for (const int architecture : loader::kCudaArchitectures) {
    if (name == loader::cudaTargetName(architecture)) return architecture;
  }
  throw UserError("there is no target '{}'; expected one of sm_{}", name,
                  fmt::join(loader::kCudaArchitectures, ", sm_"));
}

Target baselineOf(const Target& target) {
  Target baseline = target;
  if (target.family == Family::X86) baseline.cpu = "x86-64";
  return baseline;
}

}  // namespace aotc::kernels
