// One call of a model, on whichever device it runs.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "loader/runtime/signature.h"

namespace aotc::loader {

namespace cuda {
struct State;
}

struct Entry : Signature {
  using Signature::Signature;

  /// The variant chosen for this machine.
  const schema::Variant* variant = nullptr;
  aotc_abi_run function = nullptr;
  std::vector<Entry> specializations;

  /// What runs on these inputs: the first specialization for their sizes, or else this.
  const Entry& specializedFor(std::span<const aotc_argument> given) const {
    for (const Entry& candidate : specializations) {
      if (candidate.allowsSizes(given)) return candidate;
    }
    return *this;
  }
};

struct StateTensor : Port {
  using Port::Port;

  /// Of its first value, in the block of weights. Without one that is zeros.
  std::optional<size_t> offset;
  size_t bytes = 0;

  /// Up to the start of the next.
  size_t room() const { return roundUp(std::max<size_t>(bytes, 1), AOTC_ABI_ALIGNMENT); }
};

/// One call's arguments.
struct Request {
  std::span<const aotc_argument> inputs;
  aotc_run_options options;
  std::span<aotc_buffer*> outputs;
  LaunchObserver* observer = nullptr;
};

/// A session's state tensors, as a call sees them.
struct StateView {
  std::vector<void*> tensors;
  /// As in `aotc_abi_call`.
  int64_t blocks = 0;
  /// A call stopped midway, and may have written some of them and not others.
  bool torn = false;
  /// For each tensor, whether the caller has written it since.
  std::vector<bool> restored;
  /// Null unless they are on a GPU.
  std::shared_ptr<cuda::State> onDevice;
};

}  // namespace aotc::loader
