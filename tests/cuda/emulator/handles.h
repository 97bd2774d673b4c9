#pragma once

#include <map>
#include <memory>

#include "tests/cuda/emulator/state.h"

namespace emulator {

/// Handles are numbers that are never given out twice, so a stale one is always noticed.
inline uintptr_t lastHandle = 0x1000;

/// The live objects of one kind. They are never destroyed at exit, when callers may still use them.
template <class Handle, class Object>
class Handles {
 public:
  /// `invalid` is the error for a handle that is not live.
  Handles(const char* kind, int64_t& live, int invalid)
      : kind_(kind), live_(live), invalid_(invalid) {}

  Handle add(std::shared_ptr<Object> object = std::make_shared<Object>()) {
    const auto handle = reinterpret_cast<Handle>(lastHandle += 16);
    objects_[handle] = std::move(object);
    ++live_;
    return handle;
  }

  const std::shared_ptr<Object>& share(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) {
      violate(invalid_, "%p is not a live %s", static_cast<void*>(handle), kind_);
    }
    return found->second;
  }

  Object& operator[](Handle handle) const { return *share(handle); }

  void remove(Handle handle) {
    share(handle);
    objects_.erase(handle);
    --live_;
  }

 private:
  const char* kind_;
  int64_t& live_;
  int invalid_;
  std::map<Handle, std::shared_ptr<Object>>& objects_ =
      *new std::map<Handle, std::shared_ptr<Object>>;
};

}  // namespace emulator
