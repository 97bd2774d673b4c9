// Mapped files, and the zip archives in them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace aotc::exporter {

/// Read-only memory, valid for as long as any copy of `owner` lives.
struct Bytes {
  std::span<const std::byte> data;
  std::shared_ptr<const void> owner;
  /// Its pages may be discarded, and are then read again.
  bool isMapped = false;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(data.data()), data.size()};
  }
};

/// A regular file as it is now, whoever writes to it later. Throws UserError, which does not repeat
/// the path, if that fails.
Bytes mapFile(const std::filesystem::path& path);

/// A zip archive, zip64 included. Every function throws UserError if the archive is damaged. None
/// may be called while another runs.
class Zip {
 public:
  explicit Zip(Bytes archive);

  const Bytes& file() const { return archive_; }
  /// The entries that are not directories, in the archive's order.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const { return entries_.contains(name); }

  /// Verifies the entry's checksum. A stored one is a view of the archive, at any alignment, and a
  /// deflated one is expanded into memory of its own. One of more than `limit` bytes is refused.
  Bytes read(std::string_view name, uint64_t limit = UINT64_MAX) const;
  /// What an entry that exists takes in the archive.
  uint64_t storedBytes(std::string_view name) const;

 private:
  struct Entry {
    bool isEncrypted;
    uint64_t method;
    uint64_t checksum;
    uint64_t storedBytes;
    uint64_t bytes;
    uint64_t headerOffset;
  };

  Bytes archive_;
  mutable uint64_t expandedBytes_ = 0;
  std::vector<std::string> names_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace aotc::exporter
