// From schedules to object code.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/cuda/assembler.h"
#include "kernels/target.h"
#include "lowering/lower.h"

namespace aotc::kernels {

/// One `aotc_abi_run` of a library.
struct Function {
  /// Such as "forward". Functions for one target have different names.
  std::string name;
  const lowering::Schedule* schedule;
  Target target;
  /// Whether a profiler can watch its launches.
  bool isObservable = false;
  /// Its kernels run on a GPU, and `target` is only the host's.
  bool onGpu = false;
  /// The position of its first foreign call among those of the metadata.
  int64_t firstForeignCall = 0;
};

struct Observer {
  /// Calls do not overlap.
  std::function<void(size_t done, size_t total)> progress;
  /// If set, it is given the code at each stage.
  lowering::StageObserver text;
};

/// The object files of a library that lists `functions` in this order, and has each distinct kernel
/// once for a target. They are compiled in parallel, and are the same whatever the number of
/// threads. `assembler` is needed only for a GPU.
std::vector<std::string> generate(const std::vector<Function>& functions, const Observer& observer,
                                  const cuda::Assembler* assembler = nullptr);

}  // namespace aotc::kernels
