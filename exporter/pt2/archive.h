// The container of an exported program. legacy.h has what differs before torch 2.9.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "exporter/pt2/json.h"
#include "exporter/pt2/pickle.h"
#include "exporter/pt2/stored_tensor.h"
#include "exporter/pt2/zip.h"

namespace aotc::exporter {

/// Every function throws UserError, without the file's path, if the archive will not do.
class Archive {
 public:
  enum class Section : uint8_t { Weights, Constants };

  /// The names of its entries.
  struct Layout {
    /// The top folder with its slash, and the model's name.
    std::string root, model;
    std::string program, sampleInputs, extraFolder;

    std::string folderOf(Section section) const;
    std::string configOf(Section section) const;
  };

  explicit Archive(const std::filesystem::path& path);

  const Bytes& file() const { return zip_.file(); }
  /// The serialized ExportedProgram, of a schema version that we can read.
  const Json& program() const { return program_; }
  /// The weight with this qualified name: a tensor, or else a wrapper of some. Tensors that share a
  /// storage in the archive share it here.
  SavedLeaf weight(Section section, const std::string& name);
  /// One of the `extra_files` that were saved with it, if there is one of that name.
  std::optional<Json> extraJson(std::string_view name) const;
  /// The leaves of the example's `(args, kwargs)`; none if they were not saved.
  std::vector<SavedLeaf> sampleInputs() const;

 private:
  /// The tensors of one section: raw files described by a config, or else one pickle.
  struct Payloads {
    std::optional<Json> config;
    std::map<std::string, SavedLeaf> pickled;
  };

  const Payloads& payloads(Section section);
  SavedLeaf find(Section section, const std::string& name);
  StoredTensor rawTensor(const std::string& entry, const Json& meta);
  const SavedLeaf& unpickled(const std::string& entry);

  Zip zip_;
  Layout layout_;
  Json program_;
  std::map<Section, Payloads> payloads_;
  std::map<std::string, Bytes> storages_;
  std::map<std::string, SavedLeaf> pickles_;
};

}  // namespace aotc::exporter
