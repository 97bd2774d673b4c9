// As loader/cpu/frame.h, for code that takes dense, aligned tensors on a device.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "loader/cuda/call_memory.h"
#include "loader/runtime/request.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader::cuda {

/// Its functions are called in the order declared, and throw Error.
class Frame {
 public:
  /// Checks the arguments, which must outlast the call.
  void bind(const Signature& signature, const Request& request, aotc_device device);
  /// A tensor that is copied to or from the host, such as "input 'x'", or else nothing.
  std::string findHostTensor() const;
  /// Equal for calls whose tensors have the same sizes.
  uint64_t hashOfShapes() const;

  /// Returns the code's inputs.
  const aotc_abi_tensor* begin(Queue& queue, CallMemory& memory);
  void* output(int64_t index, const int64_t* shape);
  /// Queues the copies to the caller's memory: that on the device, or that on the host.
  void copyBack(bool toDevice);
  /// Where the caller's tensors lie on the device.
  Varying callersMemory() const;
  /// Hands over the outputs that the caller gave no memory for.
  void finish(std::span<aotc_buffer*> outputs);
  /// Ends a call, whether it finished or not.
  void clear() noexcept;

  const Binding& inputs() const { return inputs_; }

 private:
  struct StagingCopy {
    std::array<int64_t, kMaxRank> strides;
    aotc_tensor tensor;
    /// Where it is copied when the call finishes, if anywhere.
    const aotc_tensor* destination;
  };

  bool staysOnDevice(size_t output) const;
  StagingCopy& stagingFor(const aotc_tensor& tensor, const Port& port);

  const Signature* signature_ = nullptr;
  aotc_device device_{};
  /// Of the outputs that the caller gives no memory for.
  bool returnsToHost_ = false;
  Queue* queue_ = nullptr;
  CallMemory* memory_ = nullptr;
  Binding inputs_;
  Binding outputs_;
  std::vector<aotc_abi_tensor> denseInputs_;
  std::vector<std::unique_ptr<aotc_buffer>> buffers_;
  size_t outputsMade_ = 0;
  std::deque<StagingCopy> stagingCopies_;
};

/// Throws Error if the tensor is on another GPU than `device`. `role` is as for Port::check.
void checkDevice(const aotc_tensor& tensor, aotc_device device, const Port& port,
                 std::string_view role);

}  // namespace aotc::loader::cuda
