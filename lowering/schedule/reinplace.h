#pragma once

#include <optional>
#include <unordered_map>

#include "lowering/schedule/scheduler.h"

namespace aotc::lowering {

/// Which tensors take turns in the same memory.
struct Sharing {
  /// By value id, for the tensors that take over another's memory: the first to live there.
  std::unordered_map<int, Value> owners;
  /// By value id, for the copies that need not be made since their source is already in place.
  std::unordered_map<int, Value> sources;

  Value owner(Value tensor) const {
    const auto found = owners.find(tensor.id);
    return found == owners.end() ? tensor : found->second;
  }
  std::optional<Value> renamed(Value tensor) const {
    const auto found = sources.find(tensor.id);
    return found == sources.end() ? std::nullopt : std::optional(found->second);
  }
};

/// Brings back the writes that functionalization removed. A node takes over memory only if nothing
/// reads the old contents later, and it reads them itself only at the element that it writes, or
/// where it writes none. An input's memory is taken over only on the way to that input's update.
Sharing reinplace(const Graph& graph, const Region& region);

}  // namespace aotc::lowering
