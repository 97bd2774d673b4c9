// The two forms of a container. Readers verify all but the parts, whose digests they only report.
#pragma once

#include "loader/format/container.h"

namespace aotc::container {

Container readBinary(support::Mapping image);
void saveBinary(const Container& container, const std::filesystem::path& path);

Container readUnpacked(const support::Descriptor& directory, support::FileAccess access);
void saveUnpacked(const Container& container, const std::filesystem::path& path);
/// Whether the directory has a manifest, and nothing that the manifest does not list.
bool holdsOnlyAnArtifact(const std::filesystem::path& directory);

/// A part's name is also a file's.
constexpr size_t kMaxPartNameBytes = 63;
bool isPartName(std::string_view name);

/// The line of a manifest that describes a part.
std::string manifestLine(const Part& part);
/// For bytes too few to be worth threads.
loader::Digest serialDigest(const support::Pieces& pieces);
void checkFormatVersion(uint32_t version);
[[noreturn]] void throwDamaged(std::string_view what);

}  // namespace aotc::container
