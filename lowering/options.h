#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace aotc::lowering {

enum class Device : uint8_t { Cpu, Cuda };

/// What the operands of a float32 model's products are rounded to.
enum class Precision : uint8_t { Full, Tf32, BFloat16, Float16 };

struct Options {
  Device device = Device::Cpu;
  Precision precision = Precision::Full;
  /// Globs over module paths. What they match, and all within it, keeps full precision.
  std::vector<std::string> keepFloat32;
};

}  // namespace aotc::lowering
