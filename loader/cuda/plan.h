// Ways in which cuBLASLt and cuDNN can do a product or attention, and cuFFT a transform.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "loader/cuda/cudnn_api.h"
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

/// The input of a transform is `lhs`. Queries, keys and values are `lhs`, `rhs` and `addend`.
struct Operands {
  void* result;
  const void* lhs;
  const void* rhs;
  const void* bias;
  const void* addend;
  void* workspace;
};

/// These give no workspace.
Operands operandsOf(const auto& record) {
  const aotc_abi_product& p = record.product;
  return {p.result, p.lhs, p.rhs, p.bias, p.addend};
}
inline Operands operandsOf(const aotc_abi_fourier& fourier) {
  return {.result = fourier.result, .lhs = fourier.input};
}
inline Operands operandsOf(const aotc_abi_attention& a) {
  return {.result = a.result, .lhs = a.query, .rhs = a.key, .addend = a.value};
}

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

/// An algorithm that a library has for one shape.
struct Offer {
  /// Stands for the same in any process with this model of GPU and this version of the library.
  std::string algorithm;
  /// Is called at most once, while the offer is considered. Throws LibraryError.
  std::function<std::unique_ptr<Plan>()> build;
  /// It has a bias, and ends in an activation that is not documented to keep NaN and infinity.
  bool mayLoseNan = false;
};

/// Is given a library's offers, best first.
class Search {
 public:
  virtual ~Search() = default;

  /// Whether it wants all that may be the fastest, and not just one that works.
  virtual bool isThorough() const = 0;
  /// Does nothing once the search is over.
  virtual void consider(const Offer& offer) = 0;
  virtual bool isOver() const = 0;
  /// Once it has kept a plan of a library's, it has no need of that library's slower ways.
  virtual size_t plansKept() const = 0;
};

/// Words of 64 bits, in hexadecimal and joined by dots.
std::string nameOf(std::span<const std::byte> words);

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

// For each library: `open` finds it, `start` makes a handle, and `propose` makes its offers.
// The first throws Error, the others LibraryError.

namespace lt {
Api open(const Device& device, std::span<const std::filesystem::path> folders);
Handle start(const Api& api, const Device& device);
void propose(const Api& api, void* handle, const aotc_abi_matmul& matmul, Search& search);
/// Whether it is the matmul of its pixels, with an epilogue that cuBLASLt has.
bool isPointwise(const aotc_abi_convolution& convolution);
/// For one that is. The names of its algorithms start with `prefix`.
void propose(const Api& api, void* handle, const aotc_abi_convolution& convolution,
             const std::string& prefix, Search& search);
}  // namespace lt

namespace dnn {
Api open(const Device& device, std::span<const std::filesystem::path> folders);
Handle start(const Api& api, const Device& device);
void propose(const Api& api, void* handle, const aotc_abi_convolution& convolution, Search& search);
void propose(const Api& api, void* handle, const aotc_abi_attention& attention, Search& search);
}  // namespace dnn

namespace fft {
Api open(const Device& device, std::span<const std::filesystem::path> folders);
Handle start(const Api& api, const Device& device);
void propose(const Api& api, void* handle, const aotc_abi_fourier& fourier, Search& search);
}  // namespace fft

/// Of a library's descriptor, which lives on the host.
using Descriptor = std::unique_ptr<void, int (*)(void*)>;

}  // namespace aotc::loader::cuda
