// A plan of cuFFT's has tables on the device, but works in the call's memory.
#include <algorithm>
#include <array>
#include <type_traits>

#include "loader/cuda/plan.h"
#include "loader/cuda/shared_object.h"
#include "loader/format/artifact.pb-c.h"

namespace aotc::loader::cuda::fft {
namespace {

constexpr size_t kWorkspaceAlignment = 256;

void check(int status) {
  if (status == kSuccess) return;
  if (status == kAllocFailed) throw LibraryError(LibraryError::NoMemory, "cuFFT is out of memory");
  if (status == kInvalidSize) decline("cuFFT has no plan for these sizes");
  const bool refuses =
      status == kInvalidValue || status == kNotImplemented || status == kNotSupported;
  throw LibraryError(refuses ? LibraryError::Refusal : LibraryError::Fault,
                     concat("cuFFT reports the cufftResult ", status));
}

bool isDouble(const aotc_abi_fourier& fourier) {
  return fourier.dtype == AOTC__FORMAT__DTYPE__FLOAT64;
}

int typeOf(const aotc_abi_fourier& fourier) {
  if (fourier.is_real == 0) return isDouble(fourier) ? kZ2Z : kC2C;
  if (fourier.is_inverse == 0) return isDouble(fourier) ? kD2Z : kR2C;
  return isDouble(fourier) ? kZ2D : kC2R;
}

/// The size of the input if cuFFT has to be given a copy, and otherwise 0. It overwrites what it
/// turns into real numbers, and wants even those aligned as complex ones.
size_t bytesToCopy(const aotc_abi_fourier& fourier) {
  const size_t partBytes = isDouble(fourier) ? sizeof(double) : sizeof(float);
  const bool givesReals = fourier.is_real != 0 && fourier.is_inverse != 0;
  if (!givesReals && alignmentOf(fourier.input) >= 2 * partBytes) return 0;
  const int64_t last = fourier.lengths[fourier.rank - 1];
  int64_t parts = givesReals ? (last / 2 + 1) * 2 : last * (fourier.is_real != 0 ? 1 : 2);
  for (int64_t d = 0; d + 1 < fourier.rank; ++d) parts *= fourier.lengths[d];
  return parts * fourier.batch * partBytes;
}

class OwnedPlan {
 public:
  OwnedPlan(const Api& api, const Device& device) : api_(api), device_(device.shared_from_this()) {
    check(api.cufftCreate(&id_));
  }
  OwnedPlan(const OwnedPlan&) = delete;
  OwnedPlan& operator=(const OwnedPlan&) = delete;
  ~OwnedPlan() {
    const Device::Scope scope(*device_, std::nothrow);
    if (scope.isEntered()) api_.cufftDestroy(id_);
  }

  const Api& api() const { return api_; }
  const Device& device() const { return *device_; }
  int id() const { return id_; }

 private:
  const Api& api_;
  std::shared_ptr<const Device> device_;
  int id_ = 0;
};

/// Its workspace is cuFFT's own, and then any copy of the input.
class Transform final : public Plan {
 public:
  Transform(std::unique_ptr<OwnedPlan> plan, const aotc_abi_fourier& fourier, size_t ownBytes)
      : Plan(ownBytes + bytesToCopy(fourier)),
        plan_(std::move(plan)),
        type_(typeOf(fourier)),
        direction_(fourier.is_inverse != 0 ? kInverse : kForward),
        ownBytes_(ownBytes) {}

  void run(const Operands& operands, void* stream) const override {
    void* input = const_cast<void*>(operands.lhs);
    if (const size_t bytes = workspaceBytes() - ownBytes_; bytes != 0) {
      const Device& device = plan_->device();
      input = static_cast<std::byte*>(operands.workspace) + ownBytes_;
      device.check(device.cuMemcpyDtoDAsync(input, operands.lhs, bytes, stream),
                   "copy the input of a Fourier transform");
    }
    check(plan_->api().cufftSetStream(plan_->id(), stream));
    if (ownBytes_ != 0) check(plan_->api().cufftSetWorkArea(plan_->id(), operands.workspace));
    check(execute(input, operands.result));
  }

 private:
  int execute(void* input, void* result) const {
    const Api& api = plan_->api();
    switch (type_) {
      case kC2C: return api.cufftExecC2C(plan_->id(), input, result, direction_);
      case kZ2Z: return api.cufftExecZ2Z(plan_->id(), input, result, direction_);
      case kR2C: return api.cufftExecR2C(plan_->id(), input, result);
      case kD2Z: return api.cufftExecD2Z(plan_->id(), input, result);
      case kC2R: return api.cufftExecC2R(plan_->id(), input, result);
      default: return api.cufftExecZ2D(plan_->id(), input, result);
    }
  }

  std::unique_ptr<OwnedPlan> plan_;
  int type_;
  int direction_;
  size_t ownBytes_;
};

}  // namespace

Api open(const Device& device, std::span<const std::filesystem::path> folders) {
  const auto library = SharedObject::ofToolkit("AOTC_CUFFT", {"libcufft.so.12", "libcufft.so.11"},
                                               device.driverVersion(), folders);
  Api api{};
#define AOTC_REQUIRE(name, ...) library.require(#name, api.name);
  AOTC_CUFFT_FUNCTIONS(AOTC_REQUIRE)
#undef AOTC_REQUIRE
  return api;
}

// Its plans share nothing but the device, which so stands for a handle.
Handle start(const Api& /*api*/, const Device& device) {
  return device.own(const_cast<Device*>(&device), [](void* /*device*/) { return kSuccess; });
}

void propose(const Api& api, void* handle, const aotc_abi_fourier& fourier, Search& search) {
  auto plan = std::make_unique<OwnedPlan>(api, *static_cast<const Device*>(handle));
  check(api.cufftSetAutoAllocation(plan->id(), 0));
  std::array<Size, std::extent_v<decltype(fourier.lengths)>> lengths{};
  std::ranges::copy(fourier.lengths, lengths.begin());
  size_t bytes = 0;
  // With no sizes of their own, both tensors are dense.
  check(api.cufftMakePlanMany64(plan->id(), static_cast<int>(fourier.rank), lengths.data(), nullptr,
                                1, 1, nullptr, 1, 1, typeOf(fourier), fourier.batch, &bytes));
  bytes = (bytes + kWorkspaceAlignment - 1) / kWorkspaceAlignment * kWorkspaceAlignment;
  search.consider(
      {.build = [&] { return std::make_unique<Transform>(std::move(plan), fourier, bytes); }});
}

}  // namespace aotc::loader::cuda::fft
