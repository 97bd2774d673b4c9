// From schedules to object code.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/target.h"
#include "lowering/schedule.h"

namespace aotc::kernels {

/// One `aotc_abi_run` of a library.
struct Function {
  /// Such as "forward". Functions for one target have different names.
  std::string name;
  const lowering::Schedule* schedule;
  Target target;
  /// Whether a profiler can watch its launches.
  bool isObservable = false;
};

struct Observer {
  /// Calls do not overlap.
  std::function<void(size_t done, size_t total)> progress;
  /// If set, it is given all of the code as LLVM IR.
  std::function<void(const std::string&)> text;
};

/// The object files of a library that lists `functions` in this order. They are compiled in
/// parallel, and are the same whatever the number of threads.
std::vector<std::string> generate(const std::vector<Function>& functions, const Observer& observer);

}  // namespace aotc::kernels
