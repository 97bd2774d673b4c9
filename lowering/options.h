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
  /// 8 or 4 to quantize the weights of matmuls, or else 0.
  int weightBits = 0;
  /// Globs over module paths. What they match, and all within it, keeps full precision.
  std::vector<std::string> keepFloat32;
};

}  // namespace aotc::lowering
