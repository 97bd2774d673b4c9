#include "support/file_lease.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "support/error.h"

namespace aotc::support {
namespace {

/// It is ignored by default, and is sent to the lease's own thread alone.
constexpr int kSignal = SIGURG;

/// A read-only mount or mode is not enough: another mount, or root, can still write.
bool isImmutable(const Descriptor& file) {
  struct statx status{};
  statx(file.get(), "", AT_EMPTY_PATH, 0, &status);
  return (status.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_VERITY)) != 0 ||
         fileSystemOf(file) == SQUASHFS_MAGIC || fileSystemOf(file) == EROFS_SUPER_MAGIC_V1;
}

/// A lease belongs to one opening of a file.
Descriptor reopened(const Descriptor& file) {
  return Descriptor(
      open(concat("/proc/self/fd/", file.get()).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

bool isUnbroken(const Descriptor& file) { return fcntl(file.get(), F_GETLEASE) == F_RDLCK; }

bool mapOver(Bytes pages, const Descriptor& file) {
  return mmap(const_cast<std::byte*>(pages.data()), pages.size(), PROT_READ,
              MAP_PRIVATE | MAP_FIXED, file.get(), 0) != MAP_FAILED;
}

}  // namespace

Mapping FileLease::map(const Descriptor& file) {
  if (isImmutable(file)) return Mapping::ofFile(file.get(), statusOf(file).st_size);
  if (!isLocal(file)) return {};
  auto lease = std::make_shared<FileLease>();
  Mapping mapping;
  {
    const std::scoped_lock lock(lease->mutex_);
    lease->file_ = reopened(file);
    if (!lease->start()) return {};
    const struct stat status = statusOf(file);
    mapping = Mapping::ofFile(lease->file_.get(), status.st_size);
    lease->pages_ = mapping.bytes();
    lease->changedAt_ = status.st_mtim;
  }
  mapping.keep(std::move(lease));
  return mapping;
}

FileLease::~FileLease() {
  if (generation_ == forkGeneration()) stop();
}

bool FileLease::start() {
  isStopping_ = false;
  threadId_ = 0;
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  const auto main = [](void* lease) -> void* {
    return static_cast<FileLease*>(lease)->watch(), nullptr;
  };
  const bool isStarted = pthread_create(&thread_, nullptr, main, this) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (!isStarted) return false;
  threadId_.wait(0);
  const f_owner_ex owner{F_OWNER_TID, threadId_};
  return fcntl(file_.get(), F_SETSIG, kSignal) == 0 &&
         fcntl(file_.get(), F_SETOWN_EX, &owner) == 0 &&
         fcntl(file_.get(), F_SETLEASE, F_RDLCK) == 0;
}

void FileLease::stop() {
  if (threadId_ == 0) return;
  isStopping_ = true;
  pthread_kill(thread_, kSignal);
  pthread_join(thread_, nullptr);
  threadId_ = 0;
  // A child may have the descriptor too, and would keep writers waiting.
  fcntl(file_.get(), F_SETLEASE, F_UNLCK);
}

void FileLease::watch() {
  pthread_setname_np(pthread_self(), "aotc-lease");
  threadId_ = gettid();
  threadId_.notify_one();
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, kSignal);
  while (!isStopping_) {
    sigwaitinfo(&wanted, nullptr);
    if (isStopping_) return;
    const std::scoped_lock lock(mutex_);
    if (pages_.empty() || isUnbroken(file_)) continue;
    // There is no lease to give up if the kernel has stopped waiting for that.
    isLost_ = !replacePages() || fcntl(file_.get(), F_SETLEASE, F_UNLCK) != 0;
    isCopied_ = true;
    return;
  }
}

bool FileLease::replacePages() const {
  // In a file of its own, since a file's pages may be discarded and read again.
  const Descriptor copy(memfd_create("aotc-weights", MFD_CLOEXEC));
  try {
    writeAll(copy, {pages_});
  } catch (const std::exception&) {
    return false;
  }
  return mapOver(pages_, copy);
}

void FileLease::renew() {
  threadId_ = 0;
  if (isCopied_) return;
  Descriptor inherited = std::exchange(file_, reopened(file_));
  const bool isLeased = start();
  const bool isSafe = isLeased ? mapOver(pages_, file_) : replacePages();
  // Not ctime, which a rename over the file changes too.
  const struct stat status = statusOf(inherited);
  const timespec changedAt = status.st_mtim;
  const bool isUntouched = changedAt.tv_sec == changedAt_.tv_sec &&
                           changedAt.tv_nsec == changedAt_.tv_nsec &&
                           std::cmp_equal(status.st_size, pages_.size());
  isLost_ = isLost_ || !isSafe || !(isUntouched || isUnbroken(inherited));
  isCopied_ = !isLeased;
  changedAt_ = changedAt;
}

void FileLease::check() {
  if (generation_ != forkGeneration()) {
    const std::scoped_lock lock(mutex_);
    if (generation_ != forkGeneration()) renew();
    generation_ = forkGeneration();
  }
  if (!isLost_) return;
  throw Error(Code::Io, "the file was overwritten while it was in use; load it again, and replace ",
              "such files by renaming");
}

}  // namespace aotc::support
