// Tries a library's plans in the midst of a call, on the call's own operands.
//
// A plan writes nothing but its result and its workspace, and never reads the result. So it may run
// any number of times, as long as the last run is the one that the call wants.
#pragma once

#include <span>
#include <vector>

#include "loader/cuda/call_memory.h"

namespace aotc::loader::cuda {

/// For one call. Functions throw Error, and LibraryError if the plan is at fault.
class Trials {
 public:
  /// All must outlast it.
  struct Context {
    const Device& device;
    Queue& queue;
    CallMemory& memory;
    Bytes weights;
    bool isCapturing;
    /// Never while capturing.
    bool warms;
    bool usesGraphs;
  };

  /// What the plans are for.
  struct Work {
    Operands operands;
    /// Of the result, which is dense. They are 0 for a transform.
    int64_t resultDtype;
    int64_t rows;
    int64_t columns;
    size_t rhsBytes;
    /// Of the largest operand, if a plan may have to show that it keeps NaN.
    size_t mostBytes;
  };

  explicit Trials(const Context& context) : context_(context) {}

  bool isCapturing() const { return context_.isCapturing; }
  bool warms() const { return context_.warms; }

  /// The model's own way to do the work that is next planned, or null.
  void setOwnLaunches(const Recording* launches) { ownLaunches_ = launches; }
  /// A plan that only serves to time those. Null if there are none.
  std::unique_ptr<Plan> ownPlan() const;

  /// Does the work for the call.
  void run(const Plan& plan, const Work& work);

  // The rest wait for the stream, and so cannot be captured. They leave the result spoilt.

  /// Runs it once, and gives some elements from all over its result, if those are floats.
  std::vector<double> rehearse(const Plan& plan, const Work& work);
  /// Whether NaN and infinity in the bias of a product reach its result, when all else is 0.
  bool keepsNan(const Plan& plan, const Work& work);
  /// The position of the fastest, or of the first among equals. All have been rehearsed.
  size_t fastest(std::span<const Plan* const> plans, const Work& work);

 private:
  /// Waits for the call's work so far, and gives memory that the call itself will not keep.
  std::byte* prepare(size_t bytes);

  Context context_;
  const Recording* ownLaunches_ = nullptr;
  DeviceBlock spare_;
};

}  // namespace aotc::loader::cuda
