// The unpacked form: a directory with a file for each part, and a manifest that lists them.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "loader/format/container_forms.h"
#include "loader/format/metadata.h"
#include "loader/names.h"

namespace aotc::container {
namespace {

namespace fs = std::filesystem;
using support::bytesOf;
using support::concat;

constexpr const char* kManifest = "manifest.txt";
/// For people to read. It is verified, but it is made afresh by each save and is not a part.
constexpr const char* kReadableMetadata = "metadata.json";
constexpr std::string_view kTitle = "aotc artifact ";

struct Listing {
  std::string name;
  uint64_t size = 0;
  loader::Digest digest{};
};

std::string checksumLine(std::string_view text) {
  return concat("checksum ", loader::toHex(serialDigest({bytesOf(text)})), "\n");
}

std::vector<Listing> readManifest(const support::Descriptor& directory) {
  if (faccessat(directory.get(), kManifest, F_OK, 0) != 0) {
    throw support::Error(support::Code::Incompatible, "this directory has no ", kManifest,
                         ", so it is not an unpacked artifact");
  }
  const support::Mapping file = contentsOf(support::openToRead(kManifest, &directory));
  const std::string_view text = support::textOf(file.bytes());
  const std::string_view body = text.substr(0, text.rfind("checksum "));
  if (!body.starts_with(kTitle) || text.substr(body.size()) != checksumLine(body)) {
    throwDamaged(concat("the checksum of ", kManifest, " does not match"));
  }

  std::istringstream lines{std::string(body.substr(kTitle.size()))};
  uint32_t version = 0;
  lines >> version;
  checkFormatVersion(version);
  std::vector<Listing> listings;
  Listing listing;
  for (std::string hex; lines >> listing.name >> listing.size >> hex;) {
    if (!isPartName(listing.name) || hex.size() != 2 * listing.digest.size()) {
      throwDamaged(concat(kManifest, " is malformed"));
    }
    for (size_t i = 0; i < listing.digest.size(); ++i) {
      std::from_chars(&hex[2 * i], &hex[2 * i + 2], listing.digest[i], 16);
    }
    listings.push_back(listing);
  }
  return listings;
}

}  // namespace

Container readUnpacked(const support::Descriptor& directory, support::FileAccess access) {
  Container container{.format = Format::Unpacked};
  for (const Listing& listing : readManifest(directory)) {
    support::Mapping file = contentsOf(support::openToRead(listing.name, &directory), access);
    if (file.size() != listing.size) {
      throwDamaged(concat(listing.name, " has ", file.size(), " bytes, not ", listing.size));
    }
    if (listing.name != kReadableMetadata) {
      container.parts.push_back({listing.name, {file.bytes()}, listing.digest});
      container.storage.push_back(std::move(file));
    } else if (serialDigest({file.bytes()}) != listing.digest) {
      throwDamaged(concat("the checksum of ", listing.name, " does not match"));
    }
  }
  return container;
}

void saveUnpacked(const Container& container, const fs::path& path) {
  const std::string json = loader::Metadata(container.bytes(kMetadataPart)).toJson();
  std::vector<Part> files = container.parts;
  files.push_back({kReadableMetadata, {bytesOf(json)}, serialDigest({bytesOf(json)})});

  std::string manifest = concat(kTitle, kFormatVersion, "\n");
  for (const Part& file : files) manifest += manifestLine(file);
  manifest += checksumLine(manifest);

  support::replaceWithDirectory(
      path,
      [&](const fs::path& directory) {
        for (const Part& file : files)
          support::createFile(directory / file.name, file.pieces, container.hints);
        support::createFile(directory / kManifest, {bytesOf(manifest)}, container.hints);
      },
      container.hints);
}

bool holdsOnlyAnArtifact(const fs::path& directory) {
  try {
    const std::vector<Listing> listings = readManifest(support::openToRead(directory));
    return std::ranges::all_of(fs::directory_iterator(directory), [&](const auto& entry) {
      const std::string name = entry.path().filename();
      return !entry.is_directory() &&
             (name == kManifest || std::ranges::count(listings, name, &Listing::name) != 0);
    });
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace aotc::container
