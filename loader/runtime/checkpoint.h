// Named tensors in safetensors files. Everything here throws Error.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "loader/include/aotc/aotc.h"
#include "loader/names.h"

namespace aotc::loader {

/// Row-major, at any alignment.
struct SavedTensor {
  std::string name;
  aotc_dtype dtype;
  std::vector<int64_t> shape;
  const std::byte* data;

  /// Read-only, and points into this object.
  aotc_argument argument() const;
};

/// The tensors point into `file`, and are sorted by name.
std::vector<SavedTensor> parseSafetensors(Bytes file);

/// What a safetensors header calls a dtype, such as "F32".
std::string_view safetensorsName(aotc_dtype dtype);

struct Checkpoint {
  std::vector<SavedTensor> tensors;
  std::vector<Mapping> files;
};

/// Maps a safetensors file, the shards that an index.json lists, or a directory that holds one such
/// index, or else one such file. Messages do not name `path`.
Checkpoint readCheckpoint(const std::filesystem::path& path);

}  // namespace aotc::loader
