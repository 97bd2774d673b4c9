// An artifact as a list of named, checksummed parts, in either of its forms. docs/format.md
// specifies the bytes. Nothing here runs an artifact's code, and everything throws support::Error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "loader/format/digest.h"
#include "loader/names.h"

namespace aotc::container {

enum class Format : uint8_t { Binary, Unpacked };

constexpr uint32_t kFormatVersion = 1;

constexpr std::string_view kCodePart = "code.so";
constexpr std::string_view kMetadataPart = "metadata.pb.zst";
constexpr std::string_view kWeightsPart = "weights.bin";
/// Takes the place of the weights for transport. Reading a container expands it.
constexpr std::string_view kCompressedWeightsPart = "weights.bin.zst";

struct Part {
  std::string name;
  /// A part that was read from a file is in one piece, except for the code.
  support::Pieces pieces;
  loader::Digest digest{};
};

struct Container {
  Format format = Format::Binary;
  /// The code comes first. Parts that this release does not know are verified and kept.
  std::vector<Part> parts;
  /// What the parts point into, if they were read.
  std::vector<support::Mapping> storage;
  bool wasCompressed = false;
  /// The weights are a file's pages, which the kernel can read again.
  bool mapsWeights = false;
  support::WriteHints hints;

  const Part& part(std::string_view name) const;
  /// The bytes of any part but the code, in a container that was read.
  support::Bytes bytes(std::string_view name) const { return part(name).pieces.at(0); }
  /// Names the contents, whatever the form, as 32 hexadecimal digits.
  std::string contentId() const;
};

struct ReadOptions {
  bool verifyWeights = true;
  support::FileAccess access = support::FileAccess::Safe;
};

/// Detects the form, and verifies the checksums. Messages do not name the path.
Container read(const std::filesystem::path& path, const ReadOptions& options,
               support::ThreadPool& pool);

/// Likewise for a copy of `image`, which is in the binary form.
Container read(support::Bytes image, const ReadOptions& options, support::ThreadPool& pool);

/// Verifies what was left out by `ReadOptions::verifyWeights`. Where `tables` are a file's pages,
/// none of those stays resident.
void verifyWeights(const Container& container, const support::Pieces& tables,
                   support::ThreadPool& pool);

/// Atomic. Replaces a file, an empty directory or an unpacked artifact, and nothing else.
void save(const Container& container, const std::filesystem::path& path, Format format);

}  // namespace aotc::container
