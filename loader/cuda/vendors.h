// Decides which products cuBLASLt and cuDNN do, and how.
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

/// The libraries that a model has opened. Any thread may use it.
class Vendors {
 public:
  /// `wanted` names libraries as the metadata does. Throws Error if one is required and missing.
  Vendors(const Device& device, std::span<char* const> wanted, aotc_vendor_libraries policy,
          const Log& log);

 private:
  friend class Planner;

  template <typename Api>
  struct Library {
    const char* name;
    const char* work;
    std::optional<Api> api;
    mutable std::atomic_flag hasFailed;
    mutable std::atomic_flag hasRefused;
  };

  /// Warns the first time, or throws if the library is required.
  template <typename Api>
  void doWithout(const Library<Api>& library, const Error& why) const;

  Library<lt::Api> cublasLt_{"cuBLASLt", "matmul"};
  Library<dnn::Api> cudnn_{"cuDNN", "convolution"};
  bool areRequired_;
  Log log_;
};

/// Handles, and a plan for each shape that it has seen. One thread at a time may use it.
class Planner {
 public:
  /// Runs a plan now, on the call's own operands. Throws as the plan does.
  using Trial = std::function<void(const Plan& plan)>;

  Planner(std::shared_ptr<const Device> device, std::shared_ptr<const Vendors> vendors)
      : device_(std::move(device)), vendors_(std::move(vendors)) {}

  /// Null if no library will do the work. For a new shape it tries plans until one runs, and
  /// returns that. `isCapturing` makes it an error to start a library. Throws Error.
  const Plan* find(const aotc_abi_matmul& matmul, bool isCapturing, const Trial& trial);
  const Plan* find(const aotc_abi_convolution& convolution, bool isCapturing, const Trial& trial);

  /// Forgets all plans if there are too many, and says whether it did.
  bool trim();

 private:
  struct Started {
    Handle handle;
    bool isBroken = false;
  };

  template <typename Api, typename Record>
  const Plan* find(const Vendors::Library<Api>& library, Started& started, const Record& record,
                   bool isCapturing, const Trial& trial);

  std::shared_ptr<const Device> device_;
  std::shared_ptr<const Vendors> vendors_;
  Started cublasLt_, cudnn_;
  /// By the bytes of a record, with alignments in place of its addresses.
  std::unordered_map<std::string, std::unique_ptr<Plan>> plans_;
  std::string key_;
};

}  // namespace aotc::loader::cuda
