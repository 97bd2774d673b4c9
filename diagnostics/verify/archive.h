// The .pt2 that an artifact is compared with: its nodes, its sample and its weights.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/verify/tensors.h"
#include "exporter/program.h"
#include "packager/provenance.pb.h"

namespace aotc::diagnostics::verify {

/// Functions throw UserError.
class Archive {
 public:
  explicit Archive(const std::filesystem::path& path);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  const std::filesystem::path& path() const { return path_; }
  const ir::Graph& graph() const { return program_.graph; }
  /// Both list the nodes in the same order.
  const format::Provenance& provenance() const { return provenance_; }
  const std::vector<const ir::Node*>& nodes() const { return nodes_; }

  /// The position of the node that gives a value, if one does.
  std::optional<size_t> makerOf(ir::Value value) const;
  /// Likewise, given what eager calls the value.
  std::optional<size_t> makerOf(const std::string& key) const;
  /// What eager calls a node's result, such as "0/relu".
  std::string keyFor(ir::Value value) const;

  /// Whether the build was compiled from these very bytes, and no others.
  bool isSourceOf(const format::Metadata& build) const;
  /// How the entry point's inputs and outputs differ from these, or nothing.
  std::string signatureDifference(const format::Entry& entry) const;
  /// The inputs that it was exported with, if it has kept them.
  std::optional<Tensors> sample() const;
  /// Its state dict, in any layout. The tensors point into this object.
  Tensors parameters() const;
  /// Its names for the build's state, by the build's.
  std::map<std::string, std::string> stateNames(const format::Metadata& build,
                                                const format::Entry& entry) const;

 private:
  std::filesystem::path path_;
  exporter::Program program_;
  format::Provenance provenance_;
  std::vector<const ir::Node*> nodes_;
  std::map<ir::Value, size_t> makers_;
};

/// The archive's name for a weight or for state, which in a bundle may start with "ENTRY:".
std::string ownName(const std::string& name, const format::Entry& entry);

}  // namespace aotc::diagnostics::verify
