#include "loader/cuda/vendors.h"

#include <algorithm>

#include "loader/cuda/wheels.h"
#include "loader/format/artifact.pb-c.h"

namespace aotc::loader::cuda {
namespace {

template <typename... Types>
void blur(Types*&... addresses) {
  const auto blurOne = []<typename T>(T*& address) {
    if (address != nullptr) address = reinterpret_cast<T*>(uintptr_t{alignmentOf(address)});
  };
  (blurOne(addresses), ...);
}

template <typename Record>
void makeKey(Record record, std::string& key) {
  if constexpr (requires { record.product; }) {
    aotc_abi_product& product = record.product;
    blur(product.result, product.lhs, product.rhs, product.bias, product.addend);
  } else {
    blur(record.result, record.input);
  }
  static_assert(std::has_unique_object_representations_v<Record>);
  key.assign(reinterpret_cast<const char*>(&record), sizeof(record));
}

/// Throws what the last one did, if none runs.
std::unique_ptr<Plan> firstThatRuns(Plans plans, const Planner::RunPlan& runPlan) {
  for (std::unique_ptr<Plan>& plan : plans) {
    try {
      runPlan(*plan);
      return std::move(plan);
    } catch (const LibraryError& error) {
      if (error.kind == LibraryError::NoMemory || &plan == &plans.back()) throw;
    }
  }
  return nullptr;
}

}  // namespace

const void* scalarOf(bool one, int64_t dtype) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  if (dtype == AOTC__FORMAT__DTYPE__FLOAT64) return &kDoubles[one ? 1 : 0];
  return &kFloats[one ? 1 : 0];
}

Vendors::Vendors(const Device& device, std::span<char* const> wanted, Settings settings,
                 const Log& log)
    : areRequired_(settings.policy == AOTC_VENDOR_REQUIRED), log_(log) {
  if (settings.policy == AOTC_VENDOR_OFF || wanted.empty()) return;
  std::ranges::move(findWheelFolders(), std::back_inserter(settings.folders));
  const auto openIfWanted = [&](auto& library, std::string_view name, auto open) {
    if (std::ranges::count(wanted, name) == 0) return;
    try {
      library.api = open(device, settings.folders);
    } catch (const Error& error) {
      library.absence = doWithout(library, error);
    }
  };
  openIfWanted(cublasLt_, "cublasLt", lt::open);
  openIfWanted(cudnn_, "cudnn", dnn::open);
  openIfWanted(cufft_, "cufft", fft::open);
}

template <typename Api>
std::string Vendors::doWithout(const Library<Api>& library, const Error& why) const {
  if (areRequired_) {
    throw Error(Code::Device, library.name, " is required, and cannot be used: ", why.what());
  }
  std::string reason = concat(library.name, " cannot be used (", why.what(), ")");
  if (!library.hasFailed.test_and_set()) {
    log_.warn(
        concat(reason, ", so ", library.work, " runs on aotc's own kernels, which are slower"));
  }
  return reason;
}

const Assignment& Planner::find(const aotc_abi_matmul& matmul, bool isCapturing,
                                const RunPlan& runPlan) {
  return find(vendors_->cublasLt_, cublasLt_, matmul, isCapturing, runPlan);
}

const Assignment& Planner::find(const aotc_abi_convolution& convolution, bool isCapturing,
                                const RunPlan& runPlan) {
  return find(vendors_->cudnn_, cudnn_, convolution, isCapturing, runPlan);
}

const Assignment& Planner::find(const aotc_abi_fourier& fourier, bool isCapturing,
                                const RunPlan& runPlan) {
  const size_t known = assignments_.size();
  Assignment& assignment = find(vendors_->cufft_, cufft_, fourier, isCapturing, runPlan);
  transformPlans_ += assignments_.size() - known;
  assignment.isPinned |= isCapturing;
  return assignment;
}

template <typename Api, typename Record>
Assignment& Planner::find(const Vendors::Library<Api>& library, LibraryState& state,
                          const Record& record, bool isCapturing, const RunPlan& runPlan) {
  makeKey(record, key_);
  if (const auto known = assignments_.find(key_); known != assignments_.end()) return known->second;
  return assignments_.emplace(key_, assign(library, state, record, isCapturing, runPlan))
      .first->second;
}

template <typename Api, typename Record>
Assignment Planner::assign(const Vendors::Library<Api>& library, LibraryState& state,
                           const Record& record, bool isCapturing, const RunPlan& runPlan) {
  if (!library.api) return {.library = library.name, .reason = library.absence};
  if (!state.fault.empty()) return {.library = library.name, .reason = state.fault};
  // cuFFT fills its tables as it plans.
  if ((!state.handle || std::is_same_v<Api, fft::Api>) && isCapturing) {
    throw Error(Code::BadInput, "the call cannot be captured, since the model has not been warmed ",
                "up; make such a call once before the capture, so that ", library.name, " starts");
  }
  try {
    if (!state.handle) state.handle = start(*library.api, *device_);
    return {library.name,
            firstThatRuns(propose(*library.api, state.handle.get(), record), runPlan)};
  } catch (const LibraryError& error) {
    if (error.kind == LibraryError::Refusal && state.handle) {
      return {.library = library.name, .reason = error.what(), .isDeclined = true};
    }
    if (error.kind == LibraryError::NoMemory || isCapturing) throw;
    state.fault = vendors_->doWithout(library, error);
    return {.library = library.name, .reason = state.fault};
  }
}

bool Planner::trim() {
  constexpr size_t kMaxPlans = 8192;
  constexpr size_t kMaxTransformPlans = 1024;
  if (assignments_.size() <= kMaxPlans && transformPlans_ <= kMaxTransformPlans) return false;
  std::erase_if(assignments_, [](const auto& known) { return !known.second.isPinned; });
  transformPlans_ = 0;
  return true;
}

}  // namespace aotc::loader::cuda
