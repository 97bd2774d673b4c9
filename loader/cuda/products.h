// Counts who has run each matmul and convolution of a model.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "loader/cuda/planner.h"
#include "loader/format/metadata.h"

namespace aotc::loader::cuda {

/// Any thread may use it.
class Products {
 public:
  /// The metadata must outlast it.
  Products(const Metadata& metadata, bool requiresLibraries, const Log& log);

  /// Counts a run of one of the entry's launches. If a library has declined it, that is a warning
  /// the first time for that library, or an Error if libraries are required.
  void note(const schema::Entry& entry, int64_t launch, const Assignment& assignment);

  /// Those that have run, in the order in which they first did. None past the end.
  std::optional<aotc_product> at(size_t index) const;

 private:
  struct Counters {
    std::atomic<uint64_t> libraryRuns = 0;
    std::atomic<uint64_t> ownRuns = 0;
    /// That of the latest run. Null until it is listed.
    std::atomic<const char*> library = nullptr;
    /// All but the counts. `mutex_` guards it.
    aotc_product facts{};
  };

  void add(const schema::Entry& entry);

  bool requiresLibraries_;
  Log log_;
  /// One for each launch, and a last for code that does not say which it makes.
  std::unordered_map<const schema::Entry*, std::unique_ptr<Counters[]>> counters_;
  mutable std::mutex mutex_;
  std::vector<const Counters*> listed_;
  std::set<std::string> reasons_;
  std::set<std::string_view> librariesWarnedOf_;
};

}  // namespace aotc::loader::cuda
