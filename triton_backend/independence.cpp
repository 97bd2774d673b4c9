#include "triton_backend/independence.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <utility>

#include "triton_backend/dtypes.h"
#include "triton_backend/memory.h"

namespace aotc::triton {
namespace {

/// How to make up a row: the ranges of its floats and of its integers.
struct Values {
  float low, high;
  int least, most;
};

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
/// Nearly any model takes these, as indices, masks, probabilities or the operand of a logarithm.
constexpr Values kOrdinary{0.1F, 1, 0, 1};
/// These move a batch's extremes and sums, and NaN shows in anything that is computed from it.
constexpr Values kNeighbours[] = {
    kOrdinary, {0, 0, 0, 0}, {1, 1, 1, 1}, {-1000, 1000, 0, 100}, {kNan, kNan, 0, 1}};

/// The bits of a float16, rounded toward zero, and flushed to it if subnormal.
uint16_t halfOf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint16_t sign = bits >> 16 & 0x8000;
  if (std::isnan(value)) return 0x7e00;
  return std::abs(value) < 0x1p-14F ? sign : sign | ((bits & 0x7fffffff) - (112 << 23)) >> 13;
}

double valueOfHalf(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  if (exponent == 31 && fraction != 0) return kNan;
  const double size = exponent == 31  ? INFINITY
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

bool isFloat(DType dtype) {
  const auto code = static_cast<uint8_t>(dtype);
  return code == AOTC_FLOAT || code == AOTC_BFLOAT;
}

/// An element is the low bytes of the result.
uint64_t draw(DType dtype, const Values& values, std::minstd_rand& random) {
  if (!isFloat(dtype)) {
    const uint64_t number = values.least + random() % (values.most - values.least + 1);
    return dtype == DType::Bool ? number % 2 : number;
  }
  const float value = std::lerp(values.low, values.high, random() % 4096 / 4096.0F);
  switch (dtype) {
    case DType::Float16: return halfOf(value);
    case DType::BFloat16: return std::bit_cast<uint32_t>(value) >> 16;
    case DType::Float32: return std::bit_cast<uint32_t>(value);
    default: return std::bit_cast<uint64_t>(double{value});
  }
}

/// One row of an input or an output.
using Row = std::vector<std::byte>;
/// One row of each input, or of each output.
using Sample = std::vector<Row>;

std::vector<double> floatsOf(const Row& row, DType dtype) {
  std::vector<double> floats;
  for (size_t at = 0; at < row.size(); at += elementBytes(dtype)) {
    uint64_t bits = 0;
    std::memcpy(&bits, &row[at], elementBytes(dtype));
    const auto word = static_cast<uint32_t>(dtype == DType::BFloat16 ? bits << 16 : bits);
    floats.push_back(dtype == DType::Float16   ? valueOfHalf(bits)
                     : dtype == DType::Float64 ? std::bit_cast<double>(bits)
                                               : std::bit_cast<float>(word));
  }
  return floats;
}

/// `tolerance` is a share of the largest element.
bool areClose(const Row& a, const Row& b, DType dtype, double tolerance) {
  if (a == b) return true;
  if (!isFloat(dtype)) return false;
  const std::vector<double> floats = floatsOf(a, dtype);
  double largest = 0;
  for (const double x : floats) largest = std::max(largest, std::isfinite(x) ? std::abs(x) : 0);
  return std::ranges::equal(floats, floatsOf(b, dtype), [&](double x, double y) {
    return x == y || (std::isnan(x) && std::isnan(y)) || std::abs(x - y) <= tolerance * largest;
  });
}

class Trials {
 public:
  Trials(const CompiledArtifact& artifact, const Signature& signature)
      : artifact_(artifact), signature_(signature) {}

  Sample makeUp(const Values& values) {
    Sample sample;
    for (const Port& port : signature_.inputs) {
      Row& row = sample.emplace_back(denseBytes(port.dtype, shapeOf(port, 1)));
      for (size_t at = 0; at < row.size(); at += elementBytes(port.dtype)) {
        const uint64_t bits = draw(port.dtype, values, random_);
        std::memcpy(&row[at], &bits, elementBytes(port.dtype));
      }
    }
    return sample;
  }

  /// Runs the samples as one batch, and returns the results of each.
  std::vector<Sample> run(const std::vector<Sample>& batch) const {
    Sample joined(signature_.inputs.size());
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < joined.size(); ++i) {
      for (const Sample& sample : batch) {
        joined[i].insert(joined[i].end(), sample[i].begin(), sample[i].end());
      }
      const Port& port = signature_.inputs[i];
      inputs.push_back(Tensor::view(joined[i].data(), port.dtype, shapeOf(port, batch.size())));
    }
    std::vector<Sample> results(batch.size());
    for (const Tensor& output : artifact_.run(inputs, {.entry = signature_.name, .seed = 0})) {
      const Tensor ordered = rowMajor(output);
      const Region all = regionOf(ordered);
      const size_t bytes = all.bytes / batch.size();
      for (size_t row = 0; row < batch.size(); ++row) {
        results[row].emplace_back(all.data + row * bytes, all.data + (row + 1) * bytes);
      }
    }
    return results;
  }

 private:
  static Shape shapeOf(const Port& port, size_t rows) {
    Shape shape = port.exampleShape;
    shape[0] = static_cast<int64_t>(rows);
    return shape;
  }

  const CompiledArtifact& artifact_;
  const Signature& signature_;
  std::minstd_rand random_;
};

/// At equal shapes the same code runs, so not a bit of a row may change with its neighbours.
const Port* findMixedOutput(Trials& trials, const Signature& signature) {
  constexpr size_t kWatched = 1;
  std::vector<Sample> batch(std::clamp<int64_t>(signature.mostRows(), 2, 3));
  for (Sample& sample : batch) sample = trials.makeUp(kOrdinary);
  const Sample expected = trials.run(batch)[kWatched];
  for (const Values& values : kNeighbours) {
    for (size_t row = 0; row < batch.size(); ++row) {
      if (row != kWatched) batch[row] = trials.makeUp(values);
    }
    try {
      const Sample found = trials.run(batch)[kWatched];
      const size_t i = std::ranges::mismatch(found, expected).in1 - found.begin();
      if (i != found.size()) return &signature.outputs[i];
    } catch (const Error& error) {
      // A request with values that the model refuses is never answered from a batch.
      if (error.code() != AOTC_BAD_INPUT) throw;
    }
  }
  return nullptr;
}

/// At another shape, sums may be reordered, and a GPU's libraries may round otherwise.
const Port* findOutputThatDiffersAlone(Trials& trials, const Signature& signature, bool isOnGpu) {
  constexpr size_t kDistinct = 3;
  std::vector<Sample> batch;
  std::vector<Sample> alone;
  for (size_t row = 0; std::cmp_less(row, std::min<int64_t>(signature.mostRows(), 8)); ++row) {
    batch.push_back(row < kDistinct ? trials.makeUp(kOrdinary) : batch[row % kDistinct]);
    if (row < kDistinct) alone.push_back(trials.run({batch[row]})[0]);
  }
  const std::vector<Sample> together = trials.run(batch);
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const Port& port = signature.outputs[i];
    const double tolerance = isOnGpu || elementBytes(port.dtype) == 2 ? 0x1p-6 : 1e-4;
    for (size_t row = 0; row < batch.size(); ++row) {
      if (!areClose(alone[row % kDistinct][i], together[row][i], port.dtype, tolerance))
        return &port;
    }
  }
  return nullptr;
}

}  // namespace

std::string whyRowsMayInteract(const CompiledArtifact& artifact, const Signature& signature) {
  // Made-up values would not find every branch.
  if (signature.readsData()) return "a size or a branch depends on the values in a batch";
  try {
    Trials trials(artifact, signature);
    if (const Port* port = findMixedOutput(trials, signature)) {
      return "a row of output '" + port->name + "' depends on the other rows of its batch";
    }
    const bool isOnGpu = artifact.info().device.type == AOTC_CUDA;
    if (const Port* port = findOutputThatDiffersAlone(trials, signature, isOnGpu)) {
      return "a row of output '" + port->name + "' is not the same alone as in a batch";
    }
    return {};
  } catch (const Error& error) {
    if (error.code() != AOTC_BAD_INPUT) throw;
    return std::string("it refused the inputs made up to test its rows (") + error.what() + ")";
  }
}

}  // namespace aotc::triton
