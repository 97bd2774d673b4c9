// Kernels keep their tiles on the stack, which a caller's thread or fiber may not have room for.
#pragma once

namespace aotc::loader {

/// Calls `body`, which must not throw, on this thread: on its stack if that has room for any
/// kernel, and otherwise on a larger one. Returns false, with nothing done, if there is no memory
/// for that.
bool callWithRoom(void (*body)(const void*), const void* closure) noexcept;

template <typename Body>
bool callWithRoom(const Body& body) noexcept {
  return callWithRoom([](const void* closure) { (*static_cast<const Body*>(closure))(); }, &body);
}

}  // namespace aotc::loader
