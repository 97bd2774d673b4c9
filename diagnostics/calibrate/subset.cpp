#include "diagnostics/calibrate/subset.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/compiler_error.h"

namespace aotc::diagnostics::calibrate {
namespace {

/// In operations that would take as long: reading a weight from memory, and making a call.
constexpr double kCostOfWeight = 32;
constexpr double kCostOfCall = 1e7;
/// A sequence says little if it is shorter.
constexpr int64_t kFewestTokens = 32;

double elementsOf(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
}

/// It takes the work to grow with the first input whose size varies.
double costOf(const Call& call, const Trial& observer) {
  const std::vector<Port>& ports = observer.model().entries()[call.entry].inputs;
  const auto varies = [](const Port& port) { return port.minShape != port.maxShape; };
  double growth = 1;
  if (const auto port = std::ranges::find_if(ports, varies); port != ports.end()) {
    growth = elementsOf(call.inputs[port - ports.begin()].tensor.shape()) /
             std::max(elementsOf(port->exampleShape), 1.0);
  }
  double cost = kCostOfCall;
  for (const format::Layer& layer : observer.layers()[call.entry]) {
    if (layer.kind() == format::Layer::TABLE) continue;
    cost += std::max(growth * static_cast<double>(layer.operations()),
                     kCostOfWeight * static_cast<double>(layer.weight_count()));
  }
  return cost;
}

/// 0 if it has no such axis.
int64_t sizeOf(const Argument& given, size_t axis) {
  return axis < given.tensor.shape().size() ? given.tensor.shape()[axis] : 0;
}

/// Cuts each tensor that is as long as the first along the axis. Null if the model refuses that.
std::optional<Reference> cut(const Call& call, size_t axis, int64_t size, const Trial& observer) {
  Sample sample = call.sample;
  const int64_t whole = sizeOf(sample.tensors.at(0), axis);
  for (Argument& given : sample.tensors) {
    if (sizeOf(given, axis) == whole) given.tensor = narrowed(given.tensor, axis, 0, size);
  }
  try {
    const Call shorter = callsOf(sample, call.entry, observer.model()).at(0);
    return Reference{shorter, observer.run(shorter).results};
  } catch (const UserError&) {
    return {};
  }
}

/// To fewer rows, and then to shorter ones, as far as the model allows.
Reference shortened(Reference reference, double operations, const Trial& observer) {
  for (const size_t axis : {0, 1}) {
    const int64_t whole = sizeOf(reference.call.sample.tensors.at(0), axis);
    const double share = std::min(operations / costOf(reference.call, observer), 1.0);
    const auto wanted = static_cast<int64_t>(std::ceil(share * static_cast<double>(whole)));
    for (int64_t size = std::max(wanted, axis == 0 ? 1 : kFewestTokens); size < whole; size *= 2) {
      std::optional<Reference> shorter = cut(reference.call, axis, size, observer);
      if (!shorter) continue;
      reference = std::move(*shorter);
      break;
    }
  }
  return reference;
}

}  // namespace

std::vector<Reference> subsetOf(const std::vector<Reference>& references, double operations,
                                const Trial& observer) {
  std::vector<std::vector<const Reference*>> byEntry(observer.layers().size());
  double total = 0;
  for (const Reference& reference : references) {
    byEntry[reference.call.entry].push_back(&reference);
    total += costOf(reference.call, observer);
  }
  if (total <= operations) return references;

  std::erase_if(byEntry, [](const auto& own) { return own.empty(); });
  std::vector<Reference> subset;
  for (const std::vector<const Reference*>& own : byEntry) {
    const double affordable = std::ceil(static_cast<double>(own.size()) * operations / total);
    const auto count = static_cast<size_t>(affordable);
    const double each = operations / static_cast<double>(byEntry.size()) / affordable;
    for (size_t i = 0; i < count; ++i)
      subset.push_back(shortened(*own[i * own.size() / count], each, observer));
  }
  return subset;
}

}  // namespace aotc::diagnostics::calibrate
