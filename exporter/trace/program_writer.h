// Gathers a trace in the JSON of torch.export. It knows nothing of libtorch.
#pragma once

#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "exporter/trace/archive.h"
#include "exporter/trace/call_sites.h"

namespace aotc::exporter {

using TraceJson = nlohmann::json;

/// A tensor apart from its data.
struct Geometry {
  /// As archives number them.
  int dtype = 0;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  bool operator==(const Geometry&) const = default;
};

/// Memory that the traced code found, and no traced operator made.
struct FoundStorage {
  /// As it was when first used; none if it was all zeros and had no name.
  std::optional<TracedArchive::Blob> contents;
  size_t bytes = 0;
  bool isWritten = false;
  /// Whether it still exists after the trace. If not, the code makes it afresh in every run.
  bool outlives = false;

  struct Tensor {
    std::string value;
    /// Its key in a checkpoint, if it has one.
    std::string name;
    Geometry geometry;
    size_t elementBytes;
  };
  std::vector<Tensor> tensors;
};

class ProgramWriter {
 public:
  TracedArchive& archive() { return *archive_; }

  /// Returns the name of a new value.
  std::string addTensor(const Geometry& geometry);
  /// Returns a result that the compiled code checks to be `value`, which is a bool or a number.
  TraceJson addCheckedNumber(const TraceJson& value);
  static TraceJson tensorArgument(const std::string& value);
  /// As JSON holds it, infinities and NaN included.
  static TraceJson real(double value);

  void addInput(const std::string& name, const std::string& value);
  /// `inputs` is a list of names and arguments. The call's place is `stack`, or else `text`.
  void addNode(const std::string& target, TraceJson inputs, TraceJson outputs, CallStack stack = {},
               std::string text = {});
  void addView(const std::string& value, const std::string& base, const Geometry& geometry);
  /// After the last node.
  void addStorage(const FoundStorage& storage);

  static TraceJson leafSpec();
  /// `keys` is null for a sequence.
  static TraceJson treeSpec(const std::string& type, const TraceJson& keys, TraceJson children);
  /// `outputs` are the leaves of `tree`. Stacks are described from `root` inward.
  std::shared_ptr<const TracedArchive> finish(const TraceJson& outputs, const TraceJson& tree,
                                              const std::string& torchVersion,
                                              const CallStack& root);

 private:
  void addWeight(const std::string& value, const std::string& name, const std::string& file,
                 TracedArchive::Blob contents);
  void addFreshStorage(const FoundStorage& storage, const std::string& file);

  std::shared_ptr<TracedArchive> archive_ = std::make_shared<TracedArchive>();
  TraceJson graph_ = {{"inputs", TraceJson::array()},
                      {"tensor_values", TraceJson::object()},
                      {"sym_int_values", TraceJson::object()},
                      {"sym_bool_values", TraceJson::object()},
                      {"sym_float_values", TraceJson::object()}};
  TraceJson inputSpecs_ = TraceJson::array();
  std::vector<std::string> inputNames_;
  std::vector<TraceJson> nodes_;
  std::vector<CallStack> stacks_;
  /// How many of the last nodes belong before all the others.
  size_t prologue_ = 0;
  /// By folder.
  std::map<std::string, TraceJson> payloads_;
  int names_ = 0;
};

}  // namespace aotc::exporter
