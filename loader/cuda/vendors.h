// Decides which products and transforms cuBLASLt, cuDNN and cuFFT do, and how.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "loader/cuda/log.h"
#include "loader/cuda/plan.h"

namespace aotc::loader::cuda {

/// Who does a product of one shape.
struct Assignment {
  /// "cuBLASLt", "cuDNN" or "cuFFT": the one that it is for.
  const char* library;
  /// Null if the model's own kernel has to do it.
  std::unique_ptr<Plan> plan;
  /// Why it is null.
  std::string reason;
  /// The library works, but not for this product.
  bool isDeclined = false;
  /// A caller's graph uses memory of the plan's own.
  bool isPinned = false;
};

/// The libraries that a model has opened. Any thread may use it.
class Vendors {
 public:
  struct Settings {
    aotc_vendor_libraries policy;
    /// Where to look first.
    std::vector<std::filesystem::path> folders;
  };

  /// `wanted` names libraries as the metadata does. Throws Error if one is required and missing.
  Vendors(const Device& device, std::span<char* const> wanted, Settings settings, const Log& log);

 private:
  friend class Planner;

  template <typename Api>
  struct Library {
    const char* name;
    const char* work;
    std::optional<Api> api;
    /// Why there is no `api`.
    std::string absence = "vendor libraries are off";
    mutable std::atomic_flag hasFailed;
  };

  /// Warns the first time, or throws if the library is required. Returns the reason.
  template <typename Api>
  std::string doWithout(const Library<Api>& library, const Error& why) const;

  Library<lt::Api> cublasLt_{"cuBLASLt", "matmul"};
  Library<dnn::Api> cudnn_{"cuDNN", "convolution"};
  Library<fft::Api> cufft_{"cuFFT", "a Fourier transform"};
  bool areRequired_;
  Log log_;
};

/// Handles, and a plan for each shape that it has seen. One thread at a time may use it. Destroying
/// a handle waits for the whole device.
class Planner {
 public:
  /// Runs a plan now, on the call's own operands. Throws as the plan does.
  using RunPlan = std::function<void(const Plan& plan)>;

  Planner(std::shared_ptr<const Device> device, std::shared_ptr<const Vendors> vendors)
      : device_(std::move(device)), vendors_(std::move(vendors)) {}

  /// For a new shape it tries plans until one runs. `isCapturing` makes it an error to start a
  /// library, or to plan a transform. The result lasts until `trim`. Throws Error.
  const Assignment& find(const aotc_abi_matmul& matmul, bool isCapturing, const RunPlan& runPlan);
  const Assignment& find(const aotc_abi_convolution& convolution, bool isCapturing,
                         const RunPlan& runPlan);
  const Assignment& find(const aotc_abi_fourier& fourier, bool isCapturing, const RunPlan& runPlan);

  /// Forgets all plans that are not pinned if there are too many, and says whether it did.
  bool trim();

 private:
  struct LibraryState {
    Handle handle;
    /// Why the library has stopped working, if it has.
    std::string fault;
  };

  template <typename Api, typename Record>
  Assignment& find(const Vendors::Library<Api>& library, LibraryState& state, const Record& record,
                   bool isCapturing, const RunPlan& runPlan);
  template <typename Api, typename Record>
  Assignment assign(const Vendors::Library<Api>& library, LibraryState& state, const Record& record,
                    bool isCapturing, const RunPlan& runPlan);

  std::shared_ptr<const Device> device_;
  std::shared_ptr<const Vendors> vendors_;
  LibraryState cublasLt_, cudnn_, cufft_;
  /// By the bytes of a record, with alignments in place of its addresses.
  std::unordered_map<std::string, Assignment> assignments_;
  std::string key_;
  /// Since they were last trimmed. Each takes memory on the device.
  size_t transformPlans_ = 0;
};

}  // namespace aotc::loader::cuda
