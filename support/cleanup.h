// What a program that is interrupted has to undo before it ends. The library itself handles no
// signal, and takes no lock here: all of this is idle until a program calls `Cleanup::enable`.
#pragma once

#include <filesystem>
#include <functional>

namespace aotc::support {

class Cleanup {
 public:
  using Action = std::function<void()>;

  /// Calls `make`. From then on, and while this lives, an interruption calls `undo`, on another
  /// thread. Neither may construct or destroy a Cleanup.
  explicit Cleanup(Action undo, const Action& make = [] {});
  Cleanup(const Cleanup&) = delete;
  Cleanup& operator=(const Cleanup&) = delete;
  ~Cleanup();

  /// Must come before the first thread is started.
  static void enable();
  /// Undoes everything, newest first. The process has to end afterward, since any thread that
  /// constructs or destroys a Cleanup then waits for ever.
  static void undoAll();

 private:
  Action undo_;
};

/// Removes a file or a tree, if it exists, although another thread may be adding to it by path.
void discard(const std::filesystem::path& path);

}  // namespace aotc::support
