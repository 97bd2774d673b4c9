// The container of an exported program, in each of the layouts that torch has used.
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

  explicit Archive(const std::filesystem::path& path);

  const Bytes& file() const { return zip_.file(); }
  /// The serialized ExportedProgram, of a schema version that we can read.
  const Json& program() const { return program_; }
  /// The tensor with this qualified name: aligned, and inside its storage. Tensors that share a
  /// storage in the archive share it here.
  StoredTensor tensor(Section section, const std::string& name);
  /// One of the `extra_files` that were saved with it, if there is one of that name.
  std::optional<Json> extraJson(std::string_view name) const;
  /// The leaves of the example's `(args, kwargs)`; none if they were not saved.
  std::vector<SavedLeaf> sampleInputs() const;

 private:
  /// The tensors of one section: raw files described by a config, or else one pickle.
  struct Payloads {
    std::string folder;
    std::optional<Json> config;
    std::map<std::string, SavedLeaf> pickled;
  };

  /// The name of the entry that holds the program.
  std::string locateProgram();
  const Payloads& payloads(Section section);
  StoredTensor rawTensor(const std::string& folder, const Json& record);

  Zip zip_;
  /// The top folder with its slash, and the model's name. The name is empty before torch 2.8.
  std::string root_;
  std::string model_;
  Json program_;
  std::map<Section, Payloads> payloads_;
  std::map<std::string, Bytes> storages_;
};

}  // namespace aotc::exporter
