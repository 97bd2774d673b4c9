#include "diagnostics/call_inputs.h"

#include <unistd.h>

#include <bit>
#include <cstring>
#include <random>

#include "diagnostics/input_shapes.h"
#include "diagnostics/tensor_files/inputs.h"
#include "diagnostics/units.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::diagnostics {
namespace {

size_t findInput(const loader::Entry& entry, std::string_view name, std::string_view option) {
  const auto ports = entry.inputPorts();
  const auto found = std::ranges::find(ports, name, &loader::Port::name);
  if (found != ports.end()) return found - ports.begin();
  throw UserError("{}: there is no input '{}'; the inputs are {}", option, name,
                  loader::listNames(ports));
}

/// Throws unless the port takes this shape, and the machine could hold it.
void checkShape(const loader::Port& port, const Sizes& shape, std::string_view role) {
  char element = 0;
  const aotc_tensor tensor{.data = &element,
                           .device = {AOTC_CPU, 0},
                           .ndim = static_cast<int32_t>(shape.size()),
                           .dtype = port.dtype,
                           .shape = shape.data()};
  port.check(tensor, role);
  const auto memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (loader::denseBytes(tensor) <= memory) return;
  throw UserError("{} '{}' would take {}, and this machine has {}", role, port.name,
                  formatBytes(loader::denseBytes(tensor)), formatBytes(memory));
}

bool isFloat(aotc_dtype dtype) { return dtype.code == AOTC_FLOAT || dtype.code == AOTC_BFLOAT; }

bool isMask(const loader::Port& port) {
  return std::string_view(port.name).find("mask") != std::string_view::npos;
}

/// `value` is a normal number that the dtype holds exactly.
uint64_t bitsOf(float value, aotc_dtype dtype) {
  constexpr uint32_t kBiasDifference = (127 - 15) << 23;
  if (dtype.bits == 64) return std::bit_cast<uint64_t>(double{value});
  const auto bits = std::bit_cast<uint32_t>(value);
  if (dtype.bits == 32) return bits;
  return dtype.code == AOTC_BFLOAT ? bits >> 16 : (bits - kBiasDifference) >> 13;
}

/// Each element is the low bytes of what `next` gives.
template <typename Next>
void fill(const aotc_tensor& tensor, const Next& next) {
  static_assert(std::endian::native == std::endian::little);
  const size_t size = loader::denseBytes(tensor);
  const size_t step = tensor.dtype.bits / 8;
  for (size_t at = 0; at < size; at += step) {
    const uint64_t bits = next();
    std::memcpy(loader::firstElement(tensor) + at, &bits, step);
  }
}

void makeUp(const aotc_tensor& tensor, const loader::Port& port, int64_t example, size_t seed) {
  if (!isFloat(port.dtype)) return fill(tensor, [&] { return port.scalar != 0 ? example : 1; });
  if (isMask(port)) return fill(tensor, [&] { return bitsOf(1, port.dtype); });
  // Within (0, 1), which suits logarithms, roots and probabilities.
  std::mt19937 random(seed);
  fill(tensor, [&] { return bitsOf(static_cast<float>(1 + random() % 255) / 256, port.dtype); });
}

}  // namespace

std::vector<CallInput> gatherInputs(const CallOptions& options, const loader::Model& model,
                                    const loader::Entry& entry) {
  const auto ports = entry.inputPorts();
  std::vector<CallInput> inputs(ports.size());
  std::vector<std::optional<Sizes>> chosen(ports.size());
  const auto choose = [&](size_t i, const Sizes& shape) {
    if (chosen[i]) throw UserError("input '{}' is given twice", ports[i].name);
    chosen[i] = shape;
  };
  const auto allocate = [&](size_t i, const Sizes& shape) -> const aotc_tensor& {
    inputs[i].buffer = std::make_unique<aotc_buffer>(ports[i].dtype, shape.data(),
                                                     ports[i].dimensionOrder(), model.cache());
    return inputs[i].buffer->tensor;
  };

  std::vector<std::string> names;
  for (const loader::Port& port : ports) names.emplace_back(port.name);
  for (const auto& [name, tensor] : readInputs(options.inputs, names)) {
    const size_t i = findInput(entry, name, "--inputs");
    try {
      ports[i].check(tensor.raw(), "input");
    } catch (const support::Error& error) {
      throw UserError("{}{}", error.what(),
                      adviceOn(tensor, detail::fromC(ports[i].dtype), ports[i].ndim));
    }
    choose(i, tensor.shape());
    loader::copyTensor(allocate(i, tensor.shape()), tensor.raw(), model.pool());
  }
  for (const auto& [name, shape] : options.sizes) {
    const size_t i = findInput(entry, name, "--sizes");
    checkShape(ports[i], shape, "--sizes: input");
    choose(i, shape);
  }

  const std::vector<Sizes> shapes = completeShapes(ports, chosen);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (inputs[i].buffer) continue;
    checkShape(ports[i], shapes[i], "the made-up input");
    inputs[i].isMadeUp = true;
    makeUp(allocate(i, shapes[i]), ports[i], entry.description().inputs[i]->example, i);
  }
  return inputs;
}

bool tryZeros(std::vector<CallInput>& inputs, const loader::Entry& entry) {
  bool changed = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const loader::Port& port = entry.inputPorts()[i];
    const bool isInteger = port.dtype.code == AOTC_INT || port.dtype.code == AOTC_UINT;
    if (!inputs[i].isMadeUp || !isInteger || port.scalar != 0 || isMask(port)) continue;
    fill(inputs[i].buffer->tensor, [] { return 0; });
    changed = true;
  }
  return changed;
}

}  // namespace aotc::diagnostics
