// Work for a device, written down before it is issued, so that it can be compared with earlier
// work.
#pragma once

#include <span>
#include <vector>

#include "loader/cuda/kernels.h"
#include "loader/cuda/plan.h"

namespace aotc::loader::cuda {

/// Points to its kernels, plans and events. Functions throw Error.
class Recording {
 public:
  void addLaunch(const Kernel& kernel, int64_t blocks, const int64_t* parameters);
  void addPlan(const Plan& plan, const Operands& operands);
  void addEvent(void* event);
  /// Between device tensors of the same shape and dtype, with any strides, at any alignment.
  void addCopy(const Kernels& kernels, const aotc_tensor& to, const aotc_tensor& from);
  void clear();

  size_t size() const { return steps_.size(); }
  /// Puts the steps [begin, end) on a stream.
  void issue(const Device& device, size_t begin, size_t end, void* stream) const;

  /// These two ignore the steps' arguments.
  uint64_t hashOfSteps() const;
  bool hasSameSteps(const Recording& other) const { return steps_ == other.steps_; }
  /// Of the steps [begin, end), in a recording that has the same steps.
  bool hasSameArguments(const Recording& other, size_t begin, size_t end) const;
  /// The grid and the parameters of a launch, or the operands of a plan.
  std::span<const int64_t> argumentsOf(size_t step) const {
    return std::span(words_).subspan(steps_[step].first, steps_[step].count);
  }

 private:
  struct Step {
    enum Kind : uint8_t { Launch, Library, Event };
    bool operator==(const Step&) const = default;

    Kind kind;
    const void* subject;
    size_t first;
    size_t count;
  };

  std::vector<Step> steps_;
  std::vector<int64_t> words_;
};

constexpr uint64_t mixHash(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

}  // namespace aotc::loader::cuda
