// Calls a compiled model with libtorch's tensors, and copies none of them. Header-only, so it needs
// no plug-in, and suits whichever libtorch the program is built with.
#ifndef AOTC_TORCH_H
#define AOTC_TORCH_H

#include <aotc/artifact.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <memory>
#include <utility>
#include <vector>

#include "torch_types.h"

namespace aotc {

/// Shares the memory, and keeps it alive. A complex tensor gains a last dimension of 2.
inline Tensor fromTorch(const at::Tensor& tensor) {
  const auto owner =
      std::make_shared<at::Tensor>(tensor.defined() ? tensor.resolve_conj().resolve_neg() : tensor);
  aotc_tensor raw = detail::fromTorch(*owner);
  Shape shape = owner->sizes().vec();
  Shape strides = owner->strides().vec();
  if (owner->is_complex()) {
    for (int64_t& stride : strides) stride *= 2;
    shape.push_back(2);
    strides.push_back(1);
    raw.dtype = {AOTC_FLOAT, static_cast<uint8_t>(raw.dtype.bits / 2), 1};
  }
  return Tensor::share(std::shared_ptr<void>(owner, raw.data), detail::fromC(raw.dtype),
                       std::move(shape), std::move(strides))
      .on({raw.device});
}

/// Shares the memory. That of an output stays alive with the result.
inline at::Tensor toTorch(const Tensor& tensor) {
  return detail::viewInTorch(tensor.raw(), [tensor](void* /*data*/) {});
}

/// Runs the model. On a GPU it uses torch's current stream, unless `options` names one, and waits
/// for the call, so that its checks can throw.
inline std::vector<at::Tensor> run(const Session& session, const std::vector<at::Tensor>& inputs,
                                   RunOptions options = {}) {
  std::vector<Tensor> arguments;
  for (const at::Tensor& input : inputs) {
    arguments.push_back(fromTorch(input));
    if (input.is_cuda() && !options.stream) {
      options.stream =
          c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(input.device()).native_handle();
    }
  }
  const std::vector<Port>& ports = session.entry(options.entry).inputs;
  for (size_t i = 0; i < std::min(ports.size(), inputs.size()); ++i) {
    if (!ports[i].written) continue;
    if (inputs[i].is_conj() || inputs[i].is_neg()) {
      throw Error(AOTC_BAD_INPUT, "the model writes to '" + ports[i].name +
                                      "', which is a conjugated or negated view");
    }
    if (!inputs[i].is_inference()) inputs[i].unsafeGetTensorImpl()->bump_version();
  }
  const Outputs outputs = session.run(arguments, options);
  outputs.wait();
  std::vector<at::Tensor> results;
  for (const Tensor& output : outputs) results.push_back(toTorch(output));
  return results;
}

}  // namespace aotc

#endif
