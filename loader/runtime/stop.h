// A call's cancellation and its deadline.
#pragma once

#include <chrono>

#include "loader/include/aotc/aotc.h"
#include "loader/names.h"

namespace aotc::loader {

inline bool canStop(const aotc_run_options& options) {
  return options.is_cancelled != nullptr || options.deadline_ns != 0;
}

/// Throws Error if the call is to stop now.
inline void checkStop(const aotc_run_options& options) {
  if (options.is_cancelled != nullptr && options.is_cancelled(options.cancel_context) != 0) {
    throw Error(Code::Cancelled, "the call was cancelled");
  }
  // The steady clock is CLOCK_MONOTONIC.
  if (options.deadline_ns != 0 && std::chrono::steady_clock::now().time_since_epoch() >=
                                      std::chrono::nanoseconds(options.deadline_ns)) {
    throw Error(Code::DeadlineExceeded, "the call did not finish by its deadline");
  }
}

}  // namespace aotc::loader
