#include "loader/format/container.h"

#include <zstd.h>

#include <algorithm>
#include <atomic>
#include <set>

#include "loader/format/container_forms.h"
#include "loader/names.h"

namespace aotc::container {
namespace {

namespace fs = std::filesystem;
using support::Code;
using support::Error;

constexpr size_t kMaxExpandedBytes = size_t{1} << 40;

/// Decompresses zstd frames in parallel.
support::Mapping expand(support::Bytes rest, support::ThreadPool& pool) {
  struct Frame {
    support::Bytes bytes;
    size_t offset;
    size_t size;
  };
  std::vector<Frame> frames;
  size_t total = 0;
  while (!rest.empty()) {
    const size_t length = ZSTD_findFrameCompressedSize(rest.data(), rest.size());
    // zstd's codes for an unknown size and for a bad header are both above the limit.
    const size_t size = ZSTD_getFrameContentSize(rest.data(), rest.size());
    if (ZSTD_isError(length) != 0 || size > kMaxExpandedBytes - total) {
      throwDamaged("its compressed weights are malformed, or expand to over 1 TiB");
    }
    frames.push_back({rest.first(length), total, size});
    rest = rest.subspan(length);
    total += size;
  }
  support::Mapping expanded = support::Mapping::anonymous(total);
  std::atomic<bool> failed = false;
  pool.forEach(std::ssize(frames), [&](int64_t i) {
    const auto& [bytes, offset, size] = frames[i];
    if (ZSTD_decompress(expanded.data() + offset, size, bytes.data(), bytes.size()) != size) {
      failed = true;
    }
  });
  if (failed) throwDamaged("its compressed weights are malformed");
  return expanded;
}

void verify(const Part& part, support::ThreadPool& pool, const support::Pieces& passing = {}) {
  if (loader::digestOf(part.pieces, pool, passing) != part.digest) {
    throwDamaged("the checksum of " + part.name + " does not match");
  }
}

Container verified(Container container, const ReadOptions& options, support::ThreadPool& pool) {
  std::set<std::string_view> names;
  for (const Part& part : container.parts) {
    if (!names.insert(part.name).second) throwDamaged("it has two parts named " + part.name);
    if (part.name == kWeightsPart && !options.verifyWeights) continue;
    verify(part, pool);
  }
  const auto compressed = std::ranges::find(container.parts, kCompressedWeightsPart, &Part::name);
  if (compressed == container.parts.end()) return container;
  if (names.contains(kWeightsPart)) throwDamaged("it has two sets of weights");
  const support::Bytes frames = compressed->pieces.at(0);
  const support::Pieces weights = {container.storage.emplace_back(expand(frames, pool)).bytes()};
  support::discardPages(frames);
  *compressed = {std::string(kWeightsPart), weights, loader::digestOf(weights, pool)};
  container.wasCompressed = true;
  return container;
}

void checkReplaceable(const fs::path& path) {
  std::error_code ignored;  // Writing reports any trouble with the path.
  const fs::file_status status = fs::symlink_status(path, ignored);
  if (fs::is_directory(status)) {
    if (fs::is_empty(path, ignored) || holdsOnlyAnArtifact(path)) return;
    throw Error(Code::Io, "will not replace a directory that holds anything but an artifact");
  }
  if (fs::is_other(status)) throw Error(Code::Io, "will not replace a device, pipe or socket");
}

}  // namespace

const Part& Container::part(std::string_view name) const {
  const auto found = std::ranges::find(parts, name, &Part::name);
  if (found == parts.end()) throwDamaged(support::concat("it has no ", name));
  return *found;
}

std::string Container::contentId() const {
  std::string lines;
  for (const Part& part : parts) lines += manifestLine(part);
  return loader::toHex(serialDigest({support::bytesOf(lines)}));
}

Container read(const fs::path& path, const ReadOptions& options, support::ThreadPool& pool) {
  const support::Descriptor file = support::openToRead(path);
  Container container = verified(isDirectory(file) ? readUnpacked(file, options.access)
                                                   : readBinary(contentsOf(file, options.access)),
                                 options, pool);
  const auto weights = std::ranges::find(container.parts, kWeightsPart, &Part::name);
  container.mapsWeights =
      weights != container.parts.end() &&
      std::ranges::any_of(container.storage, [&](const support::Mapping& storage) {
        return storage.isOfFile() &&
               !support::overlapOf(storage.bytes(), weights->pieces[0]).empty();
      });
  return container;
}

Container read(support::Bytes image, const ReadOptions& options, support::ThreadPool& pool) {
  return verified(readBinary(support::Mapping::copyOf(image)), options, pool);
}

void verifyWeights(const Container& container, const support::Pieces& tables,
                   support::ThreadPool& pool) {
  // Compressed weights were verified before they were expanded.
  if (container.wasCompressed) return;
  verify(container.part(kWeightsPart), pool, container.mapsWeights ? tables : support::Pieces());
}

void save(const Container& container, const fs::path& path, Format format) {
  const fs::path target = path.has_filename() ? path : path.parent_path();
  try {
    checkReplaceable(target);
    if (format == Format::Binary) {
      saveBinary(container, target);
    } else {
      saveUnpacked(container, target);
    }
  } catch (const Error& error) {
    throw Error(error.code(), path.string(), ": ", error.what());
  }
}

bool isPartName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxPartNameBytes && name.front() != '.' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos;
}

std::string manifestLine(const Part& part) {
  return support::concat(part.name, " ", support::sizeOf(part.pieces), " ",
                         loader::toHex(part.digest), "\n");
}

loader::Digest serialDigest(const support::Pieces& pieces) {
  support::ThreadPool alone(1);
  return loader::digestOf(pieces, alone);
}

void checkFormatVersion(uint32_t version) {
  if (version == kFormatVersion) return;
  throw Error(Code::Incompatible, "the artifact has format version ", version,
              ", and this loader reads version ", kFormatVersion, "; upgrade aotc");
}

void throwDamaged(std::string_view what) {
  throw Error(Code::Corrupt, "the artifact is damaged: ", what, "; copy or export it again");
}

}  // namespace aotc::container
