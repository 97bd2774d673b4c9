// Sees what each launch and each foreign call of an artifact writes, while it runs.
#pragma once

#include <exception>
#include <functional>

#include "diagnostics/verify/tensors.h"
#include "loader/runtime/model.h"
#include "packager/provenance.pb.h"

namespace aotc::diagnostics::verify {

/// A copy on the host of a tensor that may lie on the model's GPU.
Tensor fetch(loader::Model& model, const aotc_tensor& tensor);

/// A tensor that has just been written.
struct ObservedTensor {
  /// Those whose work it was, as positions among the entry's.
  const google::protobuf::RepeatedField<uint32_t>& nodes;
  /// The graph's value that it is, or null. Only a step of a loop shows the same one again.
  const format::NodeResult* value;
  /// Makes a copy.
  std::function<Tensor()> read;
  /// Whether independent loops shared the launch. This is then the result of the first, the others'
  /// are not seen, and `nodes` are those of all.
  bool isOneOfSeveral = false;
};

using Observe = std::function<void(const ObservedTensor&)>;

/// Its arguments must outlive it.
class TensorObserver final : public loader::LaunchObserver {
 public:
  TensorObserver(loader::Model& model, const format::Metadata& build, const format::Entry& entry,
                 const format::Provenance& provenance, const Observe& observe)
      : model_(model), build_(build), entry_(entry), provenance_(provenance), observe_(observe) {}

  /// Throws what `observe` threw during the call.
  void finish() const;

  bool readsResults() const noexcept override { return true; }
  void beginLaunch(int64_t launch, int64_t /*operations*/, int64_t /*bytes*/) noexcept override {
    launch_ = static_cast<int>(launch);
  }
  void endLaunch(const void* result, const int64_t* sizes) noexcept override;
  void calledOperator(int64_t index, const int64_t* words) noexcept override;

 private:
  /// No exception may unwind through the artifact's code.
  void guarded(const std::function<void()>& body) noexcept;
  Tensor read(const void* data, format::DType dtype, const Shape& shape, const Shape& strides);

  loader::Model& model_;
  const format::Metadata& build_;
  const format::Entry& entry_;
  const format::Provenance& provenance_;
  const Observe& observe_;
  int launch_ = 0;
  std::exception_ptr exception_;
};

}  // namespace aotc::diagnostics::verify
