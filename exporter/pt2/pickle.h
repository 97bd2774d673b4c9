// Reads `torch.save` files without running anything that they name.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "exporter/pt2/stored_tensor.h"
#include "exporter/pt2/zip.h"

namespace aotc::exporter {

/// A leaf of the saved object, which is made of tuples, lists and dictionaries.
struct SavedLeaf {
  /// Its keys and positions, joined by dots.
  std::string path;
  /// Aligned, and inside its storage. A Python int, float or bool has rank 0.
  std::optional<StoredTensor> tensor;
  /// If there is no tensor, what there is instead: "None", "a string", "a my.module.Class".
  std::string description;
  /// For a tensor subclass that only wraps others: its class, and the plain tensors among its
  /// attributes and theirs, by their paths within it.
  std::string wrapper;
  std::map<std::string, StoredTensor> wrapped;
};

/// The leaves of a `torch.save` zip, in order. Only tensors and containers are built: any other
/// object becomes a description. Throws UserError if the file is damaged.
std::vector<SavedLeaf> readSaved(const Bytes& file);

}  // namespace aotc::exporter
