// Records libtorch code as a program that `aotc export` compiles. Link with -laotc_torch, which has
// to be built for the same libtorch. This interface is unstable. docs/libtorch.md is the manual.
#ifndef AOTC_TRACE_H
#define AOTC_TRACE_H

#include <ATen/core/ivalue.h>
#include <aotc/aotc.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace aotc {

namespace exporter {
class TracedArchive;
}

struct TraceOptions {
  /// By default input_0, input_1 and so on.
  std::vector<std::string> inputNames;
  /// Names for the tensors that the code reads, as a checkpoint has them. Those with none become
  /// constants, which cannot be swapped. A torch::nn module's own are added.
  std::vector<std::pair<std::string, at::Tensor>> weights;
  /// For an interpreter: its own stack, as a Python traceback, in place of the C++ one.
  std::function<std::string()> stack;
};

/// It holds copies of the weights, in a temporary file, and no tensor.
class Trace {
 public:
  explicit Trace(std::shared_ptr<const exporter::TracedArchive> archive)
      : archive_(std::move(archive)) {}

  /// Writes a .pt2 archive, atomically. Throws std::runtime_error.
  AOTC_API void save(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<const exporter::TracedArchive> archive_;
};

namespace detail {

using TracedFunction = std::function<c10::IValue(const std::vector<at::Tensor>&)>;
AOTC_API Trace record(const TracedFunction& function, const std::vector<at::Tensor>& inputs,
                      const TraceOptions& options);

}  // namespace detail

/// Runs `function(inputs)` once, on copies and without gradients. It returns a tensor, or tuples,
/// lists and dictionaries of them. What it throws is thrown again, and c10::Error for what cannot
/// be recorded.
template <typename Function>
Trace trace(Function&& function, const std::vector<at::Tensor>& inputs,
            const TraceOptions& options = {}) {
  return detail::record(std::ref(function), inputs, options);
}

/// For a callable or a torch::nn module that takes the tensors one by one, as in
/// `aotc::trace(model, {image, mask})`.
template <typename Callable, size_t kCount>
Trace trace(Callable&& callable, const at::Tensor (&inputs)[kCount], TraceOptions options = {}) {
  const auto addWeights = [&options](const auto& module) {
    for (const auto& item : module.named_parameters()) options.weights.push_back(item.pair());
    for (const auto& item : module.named_buffers()) options.weights.push_back(item.pair());
  };
  if constexpr (requires { callable->named_parameters(); }) addWeights(*callable);
  if constexpr (requires { callable.named_parameters(); }) addWeights(callable);
  const auto call = [&callable](const auto&... tensors) -> c10::IValue {
    if constexpr (requires { callable->forward(tensors...); }) {
      return callable->forward(tensors...);
    } else if constexpr (requires { callable.forward(tensors...); }) {
      return callable.forward(tensors...);
    } else {
      return callable(tensors...);
    }
  };
  const auto spread = [&call](const std::vector<at::Tensor>& given) {
    return [&]<size_t... kAt>(std::index_sequence<kAt...>) {
      return call(given[kAt]...);
    }(std::make_index_sequence<kCount>());
  };
  return detail::record(spread, std::vector<at::Tensor>(inputs, inputs + kCount), options);
}

}  // namespace aotc

#endif
