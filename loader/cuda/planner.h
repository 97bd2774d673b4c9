// Decides which of a model's work cuBLASLt, cuDNN and cuFFT do, and by which algorithm.
#pragma once

#include <string>
#include <unordered_map>

#include "loader/cuda/vendors.h"

namespace aotc::loader::cuda {

class Trials;

/// Who does the work of one shape.
struct Assignment {
  /// "cuBLASLt", "cuDNN" or "cuFFT": the one that it is for.
  const char* library;
  /// Null if the model's own kernel has to do it.
  std::unique_ptr<Plan> plan;
  /// Why it is null.
  std::string reason;
  /// The library works, but not for this product.
  bool isDeclined = false;
  /// A caller's graph uses memory or code of the plan's own.
  bool isPinned = false;
  /// Otherwise a warm-up may improve on it, here or in another planner.
  bool isFinal = false;
  /// The algorithm, if it is one that timing chose.
  std::string chosen;
  /// The version of the choices that it takes into account.
  uint64_t choicesSeen = 0;
};

/// Handles, and a plan for each shape that it has seen. One thread at a time may use it. Destroying
/// a handle waits for the whole device.
class Planner {
 public:
  struct Found {
    /// Its plan lasts until `trim`.
    const Assignment& assignment;
    /// The plan is new, and has done the work already.
    bool hasRun;
  };

  Planner(std::shared_ptr<const Device> device, std::shared_ptr<const Vendors> vendors)
      : device_(std::move(device)), vendors_(std::move(vendors)) {}

  /// A shape gets the algorithm that has been chosen for it. If there is none, a warm-up chooses by
  /// timing, and any other call takes the first that runs. In a capture it is an error to start a
  /// library, or to plan a transform. Throws Error.
  template <typename Record>
  Found find(const Record& record, Trials& trials);

  /// Whether even a warm-up would time nothing for it.
  bool isSettled(const aotc_abi_attention& attention);

  /// Forgets all plans that are not pinned if there are too many, and says whether it did.
  bool trim();

 private:
  struct LibraryState {
    Handle handle;
    /// Why the library has stopped working, if it has.
    std::string fault;
  };

  // These give none if they would only repeat `known`, which may be null.
  using Assigned = std::optional<Assignment>;
  Assigned assign(const aotc_abi_matmul& matmul, const Assignment* known, Trials& trials);
  Assigned assign(const aotc_abi_convolution& convolution, const Assignment* known, Trials& trials);
  Assigned assign(const aotc_abi_fourier& fourier, const Assignment* known, Trials& trials);
  Assigned assign(const aotc_abi_attention& attention, const Assignment* known, Trials& trials);
  template <typename Api, typename Record>
  Assigned assign(const Vendors::Library<Api>& library, LibraryState& state, const Record& record,
                  const Assignment* known, Trials& trials);
  /// cuBLASLt competes for a pointwise convolution.
  void proposeMatmuls(const aotc_abi_convolution& convolution, Search& search);

  std::shared_ptr<const Device> device_;
  std::shared_ptr<const Vendors> vendors_;
  LibraryState cublasLt_, cudnn_, cufft_;
  /// By the bytes of a record, with alignments in place of its addresses.
  std::unordered_map<std::string, Assignment> assignments_;
  /// Graphs and recordings may still refer to their plans.
  std::vector<Assignment> replaced_;
  std::string key_;
  /// Since they were last trimmed. Each takes memory on the device.
  size_t transformPlans_ = 0;
};

}  // namespace aotc::loader::cuda
