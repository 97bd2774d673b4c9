// From schedules to object code.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/target.h"
#include "lowering/lower.h"

namespace aotc::kernels {

/// What runs a function's kernels.
struct Device {
  lowering::Device kind = lowering::Device::Cpu;
  /// Of a GPU, such as 80 for sm_80. They are the same for all functions of a library.
  std::vector<int> architectures;
};

/// Changes whenever the other programs that compiling for the device needs do. Throws UserError,
/// saying how to install one that is missing.
std::string toolchainOf(const Device& device);

/// One `aotc_abi_run` of a library.
struct Function {
  /// Such as "forward". Functions for one target have different names.
  std::string name;
  const lowering::Schedule* schedule;
  /// Of the host.
  Target target;
  /// Whether a profiler can watch its launches.
  bool isObservable = false;
  Device device;
  /// The position of its first foreign call among those of the metadata.
  int64_t firstForeignCall = 0;
  /// Whether it runs once for a set of weights, and so has kernels that are not worth optimizing.
  bool runsOnce = false;
};

struct Observer {
  /// Calls do not overlap.
  std::function<void(size_t done, size_t total)> progress;
  /// If set, it is given the code at each stage.
  lowering::StageObserver text;
};

/// The object files of a library that lists `functions` in this order, and has each distinct kernel
/// once for a target. They are compiled in parallel, and are the same whatever the number of
/// threads.
std::vector<std::string> generate(const std::vector<Function>& functions, const Observer& observer);

}  // namespace aotc::kernels
