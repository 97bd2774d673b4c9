// The targets that code is generated for. A target is a set of features.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace aotc::loader {

enum class Family : uint8_t { X86, Arm, Nvptx };

/// What a processor has to offer, as bits. Generated code tests them, so none ever changes.
using Features = uint32_t;

namespace feature {
// Each is all that a level of the x86-64 psABI adds to the one below.
inline constexpr Features kSse42 = 1 << 0;
inline constexpr Features kAvx2 = 1 << 1;
inline constexpr Features kAvx512 = 1 << 2;

inline constexpr Features kNeon = 1 << 3;

// Extensions, which no target requires. Microkernels use them where a call finds them.
inline constexpr Features kAvxVnni = 1 << 4;
inline constexpr Features kAvx512Vnni = 1 << 5;
inline constexpr Features kAvx512Bf16 = 1 << 6;
inline constexpr Features kArmDot = 1 << 7;
inline constexpr Features kArmI8mm = 1 << 8;
inline constexpr Features kArmBf16 = 1 << 9;
}  // namespace feature

struct CpuExtension {
  /// As both LLVM and `AOTC_DISABLE_CPU_FEATURES` spell it.
  std::string_view name;
  Features bit;
  /// The feature whose vectors it works on.
  Features base;
};

inline constexpr auto kCpuExtensions = std::to_array<CpuExtension>({
    {"avxvnni", feature::kAvxVnni, feature::kAvx2},
    {"avx512vnni", feature::kAvx512Vnni, feature::kAvx512},
    {"avx512bf16", feature::kAvx512Bf16, feature::kAvx512},
    {"dotprod", feature::kArmDot, feature::kNeon},
    {"i8mm", feature::kArmI8mm, feature::kNeon},
    {"bf16", feature::kArmBf16, feature::kNeon},
});

constexpr bool includes(Features offered, Features needed) { return (offered & needed) == needed; }

struct CpuTarget {
  /// As `--target` and the metadata spell it.
  std::string_view name;
  Family family;
  Features features;
  /// Of the targets that a processor runs, the one of the highest rank is the fastest. That of rank
  /// 0 runs wherever any of its family does.
  int rank;
  /// Whether an artifact for its family has it, unless the user names targets.
  bool isDefault;
};

inline constexpr auto kCpuTargets = std::to_array<CpuTarget>({
    {"x86-64-v2", Family::X86, feature::kSse42, 0, false},
    {"x86-64-v3", Family::X86, feature::kSse42 | feature::kAvx2, 1, true},
    {"x86-64-v4", Family::X86, feature::kSse42 | feature::kAvx2 | feature::kAvx512, 2, true},
    {"aarch64", Family::Arm, feature::kNeon, 0, true},
});

/// Null for an unknown name.
constexpr const CpuTarget* findCpuTarget(std::string_view name) {
  const auto* found = std::ranges::find(kCpuTargets, name, &CpuTarget::name);
  return found == kCpuTargets.end() ? nullptr : found;
}

/// The one of rank 0.
constexpr const CpuTarget& lowestOf(Family family) {
  return *std::ranges::find_if(kCpuTargets, [family](const CpuTarget& target) {
    return target.family == family && target.rank == 0;
  });
}

/// The GPUs for which the compiler makes cubins, ascending. 80 stands for sm_80.
inline constexpr std::array kCudaArchitectures = {80, 86, 89, 90, 100, 120};
inline constexpr std::array kDefaultCudaArchitectures = {80, 90};

inline std::string cudaTargetName(int architecture) { return "sm_" + std::to_string(architecture); }
/// Whether it is spelled as a GPU is, known or not.
constexpr bool namesGpu(std::string_view target) { return target.starts_with("sm_"); }

}  // namespace aotc::loader
