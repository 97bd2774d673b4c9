// The targets that code is generated for. A target is a set of features.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace aotc::loader {

enum class Family : uint8_t { X86, Arm, Nvptx };

/// What a processor has to offer, as bits.
using Features = uint32_t;

namespace feature {
// Each is all that a level of the x86-64 psABI adds to the one below.
inline constexpr Features kSse42 = 1 << 0;
inline constexpr Features kAvx2 = 1 << 1;
inline constexpr Features kAvx512 = 1 << 2;

inline constexpr Features kNeon = 1 << 3;
}  // namespace feature

constexpr bool includes(Features offered, Features needed) { return (offered & needed) == needed; }

struct CpuTarget {
  /// As `--target` and the metadata spell it.
  std::string_view name;
  Family family;
  Features features;
  /// Of the targets that a processor runs, the one of the highest rank is the fastest. That of rank
  /// 0 runs wherever any of its family does.
  int rank;
};

inline constexpr std::array<CpuTarget, 4> kCpuTargets = {{
    {"x86-64-v2", Family::X86, feature::kSse42, 0},
    {"x86-64-v3", Family::X86, feature::kSse42 | feature::kAvx2, 1},
    {"x86-64-v4", Family::X86, feature::kSse42 | feature::kAvx2 | feature::kAvx512, 2},
    {"aarch64", Family::Arm, feature::kNeon, 0},
}};

/// Null for an unknown name.
constexpr const CpuTarget* findCpuTarget(std::string_view name) {
  const auto* found = std::ranges::find(kCpuTargets, name, &CpuTarget::name);
  return found == kCpuTargets.end() ? nullptr : found;
}

/// The GPUs for which the compiler makes cubins, ascending. 80 stands for sm_80.
inline constexpr std::array kCudaArchitectures = {80, 86, 89, 90, 100, 120};

}  // namespace aotc::loader
