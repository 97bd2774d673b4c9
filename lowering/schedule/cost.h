// How much work a launch does, for the rates that `aotc profile` shows. Nothing is tuned by it.
#pragma once

#include <vector>

#include "lowering/schedule/schedule.h"

namespace aotc::lowering {

class KernelCost {
 public:
  explicit KernelCost(const Kernel& kernel);

  /// Of floating point. A product counts two for each multiply-add and nothing for its epilogue.
  /// Elsewhere every operator counts one, and a loop whose length varies counts as its first run.
  const Sym& operations() const { return operations_; }

  /// What a launch of the kernel reads and writes, with an element that is read repeatedly counted
  /// once. Like `operations`, it has only symbols that are known at the launch.
  Sym bytes(const Schedule& schedule, const Launch& launch) const;

 private:
  class Counter;

  template <typename Body>
  void countExprs(Body body);
  void count(const Kernel& kernel, const auto& body);
  void count(const Kernel& kernel, const AttentionKernel& attention);
  void count(const Kernel& kernel, const ProductKernel& product);
  void count(const Kernel& kernel, const FourierKernel& offer);
  void count(const Kernel& kernel, const StagedKernel& staged);
  void count(const Kernel& kernel, const JoinedKernel& joined);

  Sym operations_;
  /// By operand. These may exceed the buffers, where windows overlap.
  std::vector<Sym> read_;
  std::vector<bool> readsAll_;
  Sym written_;
};

}  // namespace aotc::lowering
