// Weights from a checkpoint, and whether an artifact's own are those of an archive.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "diagnostics/verify/tensors.h"
#include "loader/format/artifact.pb.h"
#include "loader/runtime/model.h"

namespace aotc::diagnostics::verify {

/// Its tensors under each name that the entry point's archive may have for them.
Tensors readWeights(const std::filesystem::path& checkpoint, const format::Metadata& build,
                    const format::Entry& entry);

/// An artifact holds its parameters folded and packed. So this prepares the archive's likewise, and
/// finds which bytes come from a parameter by preparing them again with other values for it.
class WeightComparison {
 public:
  /// `model` has its own weights, which this replaces. `archived` is by the archive's names.
  WeightComparison(std::shared_ptr<loader::Model> model, const format::Metadata& build,
                   const format::Entry& entry, const Tensors& archived);

  /// The first few of these that go into bytes which differ. Where several are folded together,
  /// that may be so of one that is the same itself.
  std::vector<std::string> differing(std::span<const std::string> names);

 private:
  struct Parameter {
    std::string name;
    std::vector<std::string> archivedNames;
    Tensor archived;
    /// Some constant.
    Tensor other;
  };

  loader::SharedWeights prepare(std::span<const std::string> changed);
  bool reachDifference(std::span<const std::string> names);

  std::shared_ptr<loader::Model> model_;
  std::vector<Parameter> parameters_;
  loader::SharedWeights prepared_;
  /// For each byte of the block, if any differs.
  std::vector<bool> differs_;
};

}  // namespace aotc::diagnostics::verify
