// The directory is read here, since libzip does not tell where an entry lies, and Debian 12's
// minizip misreads offsets beyond 4 GiB.
#include "exporter/pt2/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>

#include "support/compiler_error.h"
#include "support/error.h"
#include "support/file.h"
#include "support/thread_pool.h"

namespace aotc::exporter {
namespace {

/// Deflate cannot do better, so an entry that claims more is lying about its size.
constexpr uint64_t kBestCompression = 1032;
/// For all the compressed entries that are read from one archive. Stored entries have no limit.
constexpr uint64_t kMostExpandedBytes = uint64_t{16} << 30;
/// In a field of 32 bits: the number is in the entry's zip64 record instead.
constexpr uint64_t kSeeZip64 = 0xffffffff;

/// Reads little-endian records. Past the end it gives zeros, and is no longer good.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes, uint64_t position = 0) : rest_(bytes) { take(position); }

  bool good() const { return good_; }

  std::string_view take(uint64_t size) {
    good_ = good_ && size <= rest_.size();
    const std::string_view taken = rest_.substr(0, good_ ? size : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  uint64_t number(size_t size) {
    uint64_t value = 0;
    std::ranges::copy(take(size), reinterpret_cast<char*>(&value));
    return value;
  }
  Cursor& skip(uint64_t size) { return take(size), *this; }
  Cursor& expect(std::string_view signature) {
    good_ = take(signature.size()) == signature;
    return *this;
  }

 private:
  std::string_view rest_;
  bool good_ = true;
};

struct Directory {
  uint64_t count = 0;
  std::string_view records;
};

Directory findDirectory(std::string_view file) {
  constexpr size_t kLongestEnd = 22 + 0xffff;
  constexpr size_t kLocatorBytes = 20;
  const size_t tail = file.size() - std::min(file.size(), kLongestEnd);
  const size_t found = file.substr(tail).rfind("PK\5\6");
  const size_t end = found == std::string_view::npos ? file.size() : tail + found;
  Cursor record(file, end);
  uint64_t count = record.skip(10).number(2);
  uint64_t size = record.number(4);
  uint64_t start = record.number(4);
  record.skip(2);
  if (Cursor locator(file, end - kLocatorBytes); record.good() && locator.expect("PK\6\7").good()) {
    record = Cursor(file, locator.skip(4).number(8));
    count = record.expect("PK\6\6").skip(28).number(8);
    size = record.number(8);
    start = record.number(8);
  }
  Cursor directory(file, start);
  const std::string_view records = directory.take(size);
  if (!record.good() || !directory.good()) {
    throw UserError("the zip archive has no directory at its end: it is truncated or damaged");
  }
  return {count, records};
}

/// The contents of the zip64 record among an entry's extra ones.
Cursor findZip64(std::string_view extra) {
  Cursor records(extra);
  while (records.good()) {
    const uint64_t kind = records.number(2);
    const std::string_view contents = records.take(records.number(2));
    if (kind == 1) return Cursor(contents);
  }
  return Cursor({});
}

/// False unless `deflated` expands to exactly fill `out`.
bool inflateAll(std::string_view deflated, std::span<std::byte> out) {
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(deflated.data()),
                  .next_out = reinterpret_cast<Bytef*>(out.data())};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<size_t>(deflated.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<size_t>(out.size() - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  return status == Z_STREAM_END && stream.total_out == out.size();
}

/// Mapped pages go once they are read, so that the weights are never all resident.
uint64_t checksumOf(std::span<const std::byte> bytes, bool isMapped = false) {
  constexpr size_t kChunkBytes = size_t{1} << 20;
  const auto chunk = [&](size_t i) {
    return bytes.subspan(i * kChunkBytes, std::min(kChunkBytes, bytes.size() - i * kChunkBytes));
  };
  std::vector<uLong> sums((bytes.size() + kChunkBytes - 1) / kChunkBytes);
  support::ThreadPool::shared()->forEach(std::ssize(sums), [&](int64_t i) {
    sums[i] = crc32_z(0, reinterpret_cast<const Bytef*>(chunk(i).data()), chunk(i).size());
    if (isMapped) support::discardPages(chunk(i));
  });
  uLong sum = 0;
  for (size_t i = 0; i < sums.size(); ++i) sum = crc32_combine(sum, sums[i], std::ssize(chunk(i)));
  return sum;
}

UserError damaged(std::string_view name) {
  return UserError("the zip entry '{}' is damaged", name);
}

}  // namespace

Bytes mapFile(const std::filesystem::path& path) {
  return withErrorContext("", [&] {
    const support::Descriptor file = support::openToRead(path);
    if (isDirectory(file)) throw UserError("it is a directory, not a file");
    const auto contents = std::make_shared<const support::Mapping>(contentsOf(file));
    return Bytes{contents->bytes(), contents, contents->isOfFile()};
  });
}

Zip::Zip(Bytes archive) : archive_(std::move(archive)) {
  const Directory directory = findDirectory(archive_.text());
  Cursor records(directory.records);
  for (uint64_t i = 0; i < directory.count; ++i) {
    Entry entry{.isEncrypted = (records.expect("PK\1\2").skip(4).number(2) & 1) != 0,
                .method = records.number(2),
                .checksum = records.skip(4).number(4),
                .storedBytes = records.number(4),
                .bytes = records.number(4)};
    const uint64_t nameBytes = records.number(2);
    const uint64_t extraBytes = records.number(2);
    const uint64_t commentBytes = records.number(2);
    entry.headerOffset = records.skip(8).number(4);
    std::string name(records.take(nameBytes));
    Cursor wide = findZip64(records.take(extraBytes));
    for (uint64_t* field : {&entry.bytes, &entry.storedBytes, &entry.headerOffset}) {
      if (*field == kSeeZip64) *field = wide.number(8);
    }
    if (!records.skip(commentBytes).good() || !wide.good()) {
      throw UserError("the zip archive's directory cannot be read: it is truncated or damaged");
    }
    if (name.ends_with('/')) continue;
    if (!entries_.emplace(name, entry).second) {
      throw UserError("the zip archive has two entries named '{}'", name);
    }
    names_.push_back(std::move(name));
  }
}

Bytes Zip::read(std::string_view name, uint64_t limit) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw UserError("the zip archive has no entry '{}'", name);
  const Entry& entry = found->second;
  if (entry.bytes > limit) {
    throw UserError("the zip entry '{}' has {} bytes; the limit is {}", name, entry.bytes, limit);
  }
  if (entry.isEncrypted) throw UserError("the zip entry '{}' is encrypted", name);
  if (entry.method != 0 && entry.method != Z_DEFLATED) {
    throw UserError("the zip entry '{}' uses compression method {}; only deflate is supported",
                    name, entry.method);
  }

  Cursor local(archive_.text(), entry.headerOffset);
  const uint64_t nameBytes = local.expect("PK\3\4").skip(22).number(2);
  const uint64_t extraBytes = local.number(2);
  if (local.take(nameBytes) != name) throw damaged(name);
  const std::string_view stored = local.skip(extraBytes).take(entry.storedBytes);
  if (!local.good()) throw damaged(name);
  if (entry.method == 0) {
    if (entry.bytes != stored.size()) throw damaged(name);
    const std::span bytes = std::as_bytes(std::span(stored));
    // torch writes 0 if it has been told not to compute checksums.
    if (entry.checksum != 0 && checksumOf(bytes, archive_.isMapped) != entry.checksum)
      throw damaged(name);
    return {bytes, archive_.owner, archive_.isMapped};
  }

  if (entry.bytes / kBestCompression > stored.size()) throw damaged(name);
  if (entry.bytes > kMostExpandedBytes - expandedBytes_) {
    throw UserError(
        "its compressed entries expand to more than the limit of {} GiB\n  help: store them "
        "uncompressed, as torch.export.save does",
        kMostExpandedBytes >> 30);
  }
  expandedBytes_ += entry.bytes;
  // Uninitialised, so that an entry which lies about its size touches no more than it holds.
  const std::shared_ptr<std::byte[]> owner =
      std::make_unique_for_overwrite<std::byte[]>(entry.bytes);
  const std::span<std::byte> expanded(owner.get(), entry.bytes);
  if (!inflateAll(stored, expanded) || checksumOf(expanded) != entry.checksum) throw damaged(name);
  return {expanded, owner};
}

uint64_t Zip::storedBytes(std::string_view name) const {
  return entries_.find(name)->second.storedBytes;
}

}  // namespace aotc::exporter
