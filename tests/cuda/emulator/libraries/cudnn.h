// cuDNN's graph API. A tensor's dimensions are in the order N, C, space, whatever its layout.
#pragma once

#include <cudnn.h>

#include <map>

#include "tests/cuda/emulator/handles.h"
#include "tests/cuda/emulator/libraries/library.h"

namespace emulator::dnn {

constexpr int kBadParameter = CUDNN_STATUS_BAD_PARAM;
constexpr int kUnsupported = CUDNN_STATUS_NOT_SUPPORTED;

/// Of any kind. One that is an attribute of another is a copy.
struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    /// Also enums, flags and addresses. A factor has its value.
    std::vector<int64_t> numbers;
    std::vector<std::shared_ptr<const Descriptor>> children;
  };

  bool has(int name) const { return attributes.contains(name); }
  /// It is a violation if these are not set.
  const Attribute& at(int name) const;
  const std::vector<int64_t>& numbers(int name) const { return at(name).numbers; }
  int64_t number(int name) const { return numbers(name).at(0); }
  const Descriptor& child(int name) const { return *at(name).children.at(0); }

  cudnnBackendDescriptorType_t kind;
  bool isFinal = false;
  std::map<int, Attribute> attributes;
};

using Nodes = std::vector<std::shared_ptr<const Descriptor>>;

/// How an engine departs from exact arithmetic.
struct Flaws {
  bool roundsToTf32 = false;
  bool isInexact = false;
  bool losesNan = false;
  bool clipsInfinity = false;
};

inline bool isFlagged(const Descriptor& tensor, int flag) {
  return tensor.has(flag) && tensor.number(flag) != 0;
}

// In cudnn_operations.cpp.

/// Checks a node as it is finalized.
void checkNode(const Descriptor& node);
/// The work of a graph, for addresses by the ids of its tensors.
std::function<void(int)> prepare(const Nodes& nodes, const std::map<int64_t, int64_t>& addresses,
                                 Flaws flaws);

// In cudnn_engines.cpp. These give a descriptor the attributes that can be read from it.

void finalizeHeuristic(Descriptor& heuristic);
void finalizePlan(Descriptor& plan);
/// The work of a plan.
std::function<void(int)> prepare(const Descriptor& plan, const Descriptor& pack);

}  // namespace emulator::dnn
