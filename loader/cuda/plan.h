// Ways in which cuBLASLt and cuDNN can do a product, and cuFFT a transform.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "loader/cuda/device.h"
#include "loader/cuda/vendor_api.h"
#include "loader/format/abi_cuda.h"
#include "loader/names.h"

namespace aotc::loader::cuda {

struct LibraryError : Error {
  enum Kind : uint8_t { Refusal, NoMemory, Fault };

  LibraryError(Kind kind, const std::string& message)
      : Error(kind == NoMemory ? Code::OutOfMemory : Code::Device, message), kind(kind) {}

  /// After a refusal the library still works, for other arguments.
  Kind kind;
};

/// The input of a transform is `lhs`.
struct Operands {
  void* result;
  const void* lhs;
  const void* rhs;
  const void* bias;
  const void* addend;
  void* workspace;
};

/// For one shape, and operands that are aligned alike. One thread at a time may use the plans that
/// were made with a handle.
class Plan {
 public:
  explicit Plan(size_t workspaceBytes) : workspaceBytes_(workspaceBytes) {}
  virtual ~Plan() = default;

  size_t workspaceBytes() const { return workspaceBytes_; }
  /// Throws LibraryError. Only trying a plan shows whether the library accepts it.
  virtual void run(const Operands& operands, void* stream) const = 0;

 private:
  size_t workspaceBytes_;
};
using Plans = std::vector<std::unique_ptr<Plan>>;

/// The largest power of two that divides the address, up to 16, beyond which no algorithm gains.
inline uint32_t alignmentOf(const void* address) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) | 16;
  return static_cast<uint32_t>(bits & -bits);
}

/// A number that a library reads as a double for that dtype, and otherwise as a float.
const void* scalarOf(bool one, int64_t dtype);

/// Throws the LibraryError that leaves a product to the model's own kernel.
[[noreturn]] inline void decline(const std::string& why) {
  throw LibraryError(LibraryError::Refusal, why);
}

// For each library: `open` finds it, `start` makes a handle, and `propose` gives one plan or more,
// best first. The first throws Error, the others LibraryError.

namespace lt {
Api open(const Device& device, std::span<const std::filesystem::path> folders);
Handle start(const Api& api, const Device& device);
Plans propose(const Api& api, void* handle, const aotc_abi_matmul& matmul);
}  // namespace lt

namespace dnn {
Api open(const Device& device, std::span<const std::filesystem::path> folders);
Handle start(const Api& api, const Device& device);
Plans propose(const Api& api, void* handle, const aotc_abi_convolution& convolution);
}  // namespace dnn

namespace fft {
Api open(const Device& device, std::span<const std::filesystem::path> folders);
Handle start(const Api& api, const Device& device);
Plans propose(const Api& api, void* handle, const aotc_abi_fourier& fourier);
}  // namespace fft

/// Of a library's descriptor, which lives on the host.
using Descriptor = std::unique_ptr<void, int (*)(void*)>;

}  // namespace aotc::loader::cuda
