// Keeps a mapped file's pages as they were, whatever is written to the file.
//
// Linux makes whoever opens a leased file for writing wait, and tells the holder. A thread then
// puts a private copy in the place of the mapping, under any calls that are reading it, and lets
// the writer go on. Until then the pages are shared with other processes.
#pragma once

#include <pthread.h>

#include <atomic>
#include <ctime>
#include <memory>

#include "support/file.h"
#include "support/fork.h"

namespace aotc::support {

/// Any thread may use it.
class FileLease {
 public:
  /// The file, mapped under a lease, or mapped for good if nothing can ever write to it. Empty if
  /// neither can be: the file is another user's, is open for writing, or may be written by another
  /// machine.
  static Mapping map(const Descriptor& file);

  FileLease() = default;
  FileLease(const FileLease&) = delete;
  FileLease& operator=(const FileLease&) = delete;
  ~FileLease();

  /// Throws Error if the pages may have changed: the writer stopped waiting, or came after a fork
  /// and before the child first called this. In a child, it takes a lease of its own.
  void check();

 private:
  /// Starts the thread, and has it told of writers. Returns false if the kernel refuses.
  bool start();
  void stop();
  void watch();
  /// Returns false if there is no memory.
  bool replacePages() const;
  void renew();

  Descriptor file_;
  Bytes pages_;
  timespec changedAt_{};
  pthread_t thread_{};
  std::atomic<int> threadId_ = 0;
  std::atomic<bool> isStopping_ = false;
  std::atomic<bool> isCopied_ = false;
  std::atomic<bool> isLost_ = false;
  /// Of the process that has the thread.
  std::atomic<uint32_t> generation_ = forkGeneration();
  /// Guards `pages_`, and renewing.
  RobustMutex mutex_;
};

}  // namespace aotc::support
