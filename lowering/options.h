#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace aotc::lowering {

enum class Device : uint8_t { Cpu, Cuda };

/// What the operands of a float32 model's products are rounded to.
enum class Precision : uint8_t { Full, Tf32, BFloat16, Float16 };

/// The values of `--quantize`.
enum class Scheme : uint8_t { None, Int8, Int8Weights, Int4Weights, Float8 };

struct Calibration;

struct Options {
  Device device = Device::Cpu;
  Precision precision = Precision::Full;
  Scheme scheme = Scheme::None;
  /// May be null.
  std::shared_ptr<const Calibration> calibration;
  /// Globs over module paths. What they match, and all within it, keeps full precision.
  std::vector<std::string> keepFloat32;
};

}  // namespace aotc::lowering
