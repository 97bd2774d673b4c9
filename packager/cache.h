// The compile cache: a directory of files, each named by a hash of all that led to it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "ir/hash.h"
#include "support/file.h"

namespace aotc::packager {

/// Any number of processes may share one. An entry appears whole or not at all, and is checksummed.
/// Trouble with the directory or with an entry is only a miss.
class Cache {
 public:
  struct Entry {
    support::Mapping file;
    /// They point into `file`.
    support::Pieces items;
  };

  /// One that holds nothing.
  Cache() = default;
  /// Follows AOTC_CACHE_DIR and AOTC_CACHE_MIB. Throws UserError if the size is malformed.
  static Cache fromEnvironment();

  bool isOn() const { return limit_ != 0; }

  /// Only what this very build of the compiler has stored is found.
  std::optional<Entry> find(const ir::Hash& key) const;
  /// Then removes the least recently used entries, until the rest are within the limits.
  void store(const ir::Hash& key, const support::Pieces& items) const;

 private:
  std::filesystem::path pathOf(ir::Hash key) const;
  void evict() const;

  std::filesystem::path directory_;
  uint64_t limit_ = 0;
  std::string compiler_;
};

}  // namespace aotc::packager
