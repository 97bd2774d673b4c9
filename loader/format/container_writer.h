// How the compiler makes an artifact. docs/format.md specifies the bytes.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "loader/format/artifact.pb.h"
#include "loader/format/container.h"

namespace aotc::container {

struct Contents {
  /// The shared library as LLD linked it.
  std::span<const std::byte> code;
  const format::Metadata* metadata = nullptr;
  /// Pieces, concatenated into one block.
  std::vector<std::span<const std::byte>> weights;
  bool compressWeights = false;
  support::WriteHints hints;
  /// Further parts, whose digests need not be set.
  std::vector<Part> extras;
  /// As for `digestOf`.
  support::Pieces passing;
};

/// As an artifact holds it.
std::string serialize(const format::Metadata& metadata);

/// Returns the content id. Equal contents give equal bytes. Throws support::Error, and then leaves
/// whatever was at `path` as it was.
std::string write(const std::filesystem::path& path, const Contents& contents, Format format);

}  // namespace aotc::container
