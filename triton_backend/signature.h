#pragma once

#include <aotc/artifact.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace aotc::triton {

/// The entry point that is served, and what its metadata says of how sizes relate.
class Signature : public Entry {
 public:
  /// An empty name means the first.
  Signature(const CompiledArtifact& artifact, const std::string& entry);

  bool hasState() const { return hasState_; }
  bool hasExternalWeights() const { return hasExternalWeights_; }
  /// A size or a branch depends on the contents of a tensor.
  bool readsData() const { return readsData_; }

  /// Empty if there is a batch dimension: one dynamic size that is the first of every input and
  /// output, and has no part in any other. Otherwise it says why not.
  std::string whyNoBatchDimension() const;
  /// The limit of that dimension.
  int64_t mostRows() const { return inputs.front().maxShape.front(); }

  /// If each of its sizes is fixed or is one of the inputs', and those are in range and not empty.
  std::optional<Shape> outputShape(size_t output, std::span<const Tensor> given) const;

 private:
  /// An expression for each dimension, which is empty for a fixed one.
  using Sizes = std::vector<std::string>;

  std::vector<Sizes> inputSizes_;
  std::vector<Sizes> outputSizes_;
  bool hasState_;
  bool hasExternalWeights_;
  bool readsData_;
};

}  // namespace aotc::triton
