// Builds cuDNN's graphs, and turns their engines into plans. Functions throw LibraryError.
#pragma once

#include <map>
#include <optional>

#include "loader/cuda/epilogue.h"
#include "loader/cuda/memory.h"
#include "loader/cuda/plan.h"

namespace aotc::loader::cuda::dnn {

/// What `start` gives a handle to. It outlasts its plans.
struct Session {
  const Api& api;
  const Device& device;
  Handle handle;
  /// By dtype, once one is needed.
  std::map<int64_t, Epilogue> epilogues;
  /// For convolutions that have no bias. Each block is larger than the last.
  std::vector<DeviceBlock> zeros;
};

using Sizes = std::vector<int64_t>;

/// cuDNN's number for one of the metadata's float dtypes.
int dtypeOf(int64_t dtype);
/// cuDNN assumes whole vectors.
void checkAligned(const Operands& operands);

/// An engine with values for its knobs.
struct Engine {
  std::string name;
  std::shared_ptr<void> config;
  bool usesTensorCores;
  /// Building a plan then takes a good part of a second.
  bool isCompiled;
};

class Graph : public std::enable_shared_from_this<Graph> {
 public:
  struct Tensor {
    void* descriptor;
    Sizes sizes;
    Sizes strides;
  };
  /// Where a plan finds a tensor when it runs.
  using Source = const void* (*)(const Operands& operands);

  explicit Graph(const Session& session) : session_(session) {}

  Tensor operand(Source source, int dtype, const Sizes& sizes, const Sizes& strides);
  /// One that is never stored.
  Tensor temporary(int dtype, const Sizes& sizes, const Sizes& strides);
  Tensor scalar(float value, size_t rank);

  // These add a node, and return its result.

  Tensor convolve(const Tensor& result, const Tensor& image, const Tensor& filter, int sums,
                  const Sizes& stride, const Sizes& padding, const Sizes& dilation);
  /// Of one to three operands. The last of a `kSelect` says where the first is taken.
  Tensor map(const Tensor& result, int mode, const std::vector<Tensor>& operands,
             int arithmetic = kFloat32, std::optional<int64_t> axis = {});
  Tensor multiply(const Tensor& result, const Tensor& lhs, const Tensor& rhs);
  Tensor reduce(const Tensor& result, int mode, const Tensor& operand);

  /// Best first, by one of cuDNN's heuristics. No node may be added afterwards. It gives only those
  /// that sum the products as they are, in full precision and in a fixed order: FFT and Winograd
  /// are less exact, and spread NaN.
  std::vector<Engine> rank(int heuristic);
  std::unique_ptr<Plan> build(const Engine& engine) const;

 private:
  class Executable;

  Tensor describe(int64_t id, int dtype, const Sizes& sizes, const Sizes& strides, bool isVirtual,
                  bool isByValue);
  void* keep(Descriptor descriptor) { return parts_.emplace_back(std::move(descriptor)).get(); }

  const Session& session_;
  std::vector<Descriptor> parts_;
  std::vector<void*> nodes_;
  void* whole_ = nullptr;
  int64_t lastId_ = 0;
  /// By the ids of their tensors.
  std::map<int64_t, Source> sources_;
  std::map<int64_t, float> scalars_;
};

}  // namespace aotc::loader::cuda::dnn
