#include "loader/cpu/host.h"

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include <cstdlib>
#include <sstream>

#include "support/error.h"

namespace aotc::loader {
namespace {

#ifdef __x86_64__

constexpr Family kFamily = Family::X86;
/// What a processor that runs no target is called.
constexpr std::string_view kBaseline = "x86-64";

struct Registers {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

Registers cpuid(unsigned leaf, unsigned subleaf = 0) {
  Registers result;
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

/// What both the processor and the operating system support. `__builtin_cpu_supports` would not do:
/// libgcc finds no feature at all on a vendor that it does not know, such as Hygon.
Features detectFeatures() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  const unsigned basic = cpuid(1).ecx;
  const unsigned structured = cpuid(7).ebx;
  const unsigned extended = cpuid(0x80000001).ecx;
  if (!has(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) ||
      !has(extended, bit_LAHF_LM)) {
    return 0;
  }
  if (!has(basic, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) ||
      !has(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !has(extended, bit_LZCNT)) {
    return feature::kSse42;
  }
  constexpr unsigned kYmmState = 0x06;
  constexpr unsigned kZmmState = 0xe0;
  unsigned savedState = 0;
  asm volatile("xgetbv" : "=a"(savedState) : "c"(0) : "edx");
  if (!has(savedState, kYmmState)) return feature::kSse42;
  constexpr unsigned kAvx512 =
      bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL;
  const bool hasAvx512 = has(savedState, kZmmState) && has(structured, kAvx512);
  const unsigned newer = cpuid(7).eax >= 1 ? cpuid(7, 1).eax : 0;
  return feature::kSse42 | feature::kAvx2 | (hasAvx512 ? feature::kAvx512 : 0) |
         (has(newer, bit_AVXVNNI) ? feature::kAvxVnni : 0) |
         (hasAvx512 && has(cpuid(7).ecx, bit_AVX512VNNI) ? feature::kAvx512Vnni : 0) |
         (hasAvx512 && has(newer, bit_AVX512BF16) ? feature::kAvx512Bf16 : 0);
}

#elif defined(__aarch64__)

constexpr Family kFamily = Family::Arm;
constexpr std::string_view kBaseline = lowestOf(kFamily).name;

Features detectFeatures() {
  return feature::kNeon | ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? feature::kArmDot : 0) |
         ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0 ? feature::kArmI8mm : 0) |
         ((getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0 ? feature::kArmBf16 : 0);
}

#else
#error "aotc runs on x86-64 and aarch64"
#endif

Features disabledFeatures() {
  const char* setting = std::getenv("AOTC_DISABLE_CPU_FEATURES");  // NOLINT(concurrency-mt-unsafe)
  std::string list = setting != nullptr ? setting : "";
  std::ranges::replace(list, ',', ' ');
  std::istringstream names(list);
  Features disabled = 0;
  for (std::string name; names >> name;) {
    const auto* found = std::ranges::find(kCpuExtensions, name, &CpuExtension::name);
    if (found == kCpuExtensions.end()) {
      std::string known;
      for (const CpuExtension& row : kCpuExtensions) known += support::concat(" ", row.name);
      throw support::Error(support::Code::BadInput, "AOTC_DISABLE_CPU_FEATURES has '", name,
                           "'; expected some of", known);
    }
    disabled |= found->bit;
  }
  return disabled;
}

bool runs(const CpuTarget& target) { return includes(hostFeatures(), target.features); }

}  // namespace

Features hostFeatures() {
  static const Features offered = detectFeatures() & ~disabledFeatures();
  return offered;
}

bool canRun(std::string_view target) {
  const CpuTarget* known = findCpuTarget(target);
  return known != nullptr ? runs(*known) : target == kBaseline;
}

Family hostFamily() { return kFamily; }

std::string_view hostTarget() {
  const CpuTarget* best = nullptr;
  for (const CpuTarget& target : kCpuTargets) {
    if (runs(target) && (best == nullptr || target.rank > best->rank)) best = &target;
  }
  return best != nullptr ? best->name : kBaseline;
}

}  // namespace aotc::loader
