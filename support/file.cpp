#include "support/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <system_error>

#include "support/error.h"
#include "support/file_lease.h"
#include "support/staging.h"

namespace aotc::support {
namespace {

namespace fs = std::filesystem;

fs::path parentOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// Not every file system can sync, and a directory may be writable but not readable.
void sync(const Descriptor& file) {
  if (file.valid() && fsync(file.get()) != 0 && errno != EINVAL && errno != EOPNOTSUPP) {
    throwErrno("write it");
  }
}

void sync(const fs::path& path) { sync(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC))); }

void renameOver(const fs::path& staged, const fs::path& target) {
  if (rename(staged.c_str(), target.c_str()) == 0) return;
  if (errno != ENOTEMPTY && errno != EEXIST && errno != EISDIR && errno != ENOTDIR) {
    throwErrno("replace it");
  }
  if (renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) return;
  if (errno != EINVAL && errno != ENOSYS) throwErrno("replace it");
  throw Error(Code::Io, "this file system cannot replace a directory atomically; ",
              "remove the old artifact first, or choose a new name");
}

Descriptor createNamed(const fs::path& path, mode_t mode) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file.valid()) throwErrno("create it");
  return file;
}

/// The size of a write decides that of the pages which cache it, and Linux maps the whole of such a
/// page when any of it is touched. So tables go in small writes, and the rest in huge pages.
void writePiece(const Descriptor& file, Bytes piece, size_t position, const WriteHints& hints) {
  constexpr size_t kSliceBytes = size_t{2} << 20;
  constexpr size_t kTableSliceBytes = size_t{64} << 10;
  const bool isSpent = piece.data() == hints.spent.data() && piece.size() == hints.spent.size();
  while (!piece.empty()) {
    const Bytes slice = piece.first(std::min(piece.size(), kSliceBytes - (position % kSliceBytes)));
    const bool hasTable = std::ranges::any_of(
        hints.tables, [&](Bytes table) { return !overlapOf(slice, table).empty(); });
    for (const Pieces& chunk : cutIntoChunks({slice}, hasTable ? kTableSliceBytes : kSliceBytes))
      writeAll(file, chunk);
    // The page cache takes over the very pages that are given back, so the weights exist only once.
    if (isSpent) discardPages(slice);
    // The disk starts on it now, so that less is left for the sync.
    if (!hints.isTemporary && slice.size() >= kSliceBytes / 2) {
      sync_file_range(file.get(), static_cast<off_t>(position), std::ssize(slice),
                      SYNC_FILE_RANGE_WRITE);
    }
    piece = piece.subspan(slice.size());
    position += slice.size();
  }
}

void fillFile(const Descriptor& file, const Pieces& pieces, const WriteHints& hints) {
  // Finds a full disk early, and spares a temporary file the flush that ext4 forces when one with
  // unallocated blocks is renamed. Not every file system can do it.
  const auto size = static_cast<off_t>(sizeOf(pieces));
  if (size != 0 && fallocate(file.get(), 0, 0, size) != 0 && errno == ENOSPC) {
    throwErrno("write it");
  }
  size_t position = 0;
  for (const Bytes piece : pieces) {
    writePiece(file, piece, position, hints);
    position += piece.size();
  }
  if (!hints.isTemporary) sync(file);
  // Network file systems report failed writes when a descriptor is closed.
  if (close(fcntl(file.get(), F_DUPFD_CLOEXEC, 0)) != 0) throwErrno("write it");
}

}  // namespace

size_t sizeOf(const Pieces& pieces) {
  size_t size = 0;
  for (const Bytes piece : pieces) size += piece.size();
  return size;
}

std::vector<std::byte> join(const Pieces& pieces) {
  std::vector<std::byte> bytes;
  for (const Bytes piece : pieces) bytes.insert(bytes.end(), piece.begin(), piece.end());
  return bytes;
}

std::vector<Pieces> cutIntoChunks(const Pieces& pieces, size_t chunkBytes) {
  std::vector<Pieces> chunks;
  size_t room = 0;
  for (Bytes piece : pieces) {
    while (!piece.empty()) {
      if (room == 0) {
        chunks.emplace_back();
        room = chunkBytes;
      }
      const size_t size = std::min(room, piece.size());
      chunks.back().push_back(piece.first(size));
      piece = piece.subspan(size);
      room -= size;
    }
  }
  return chunks;
}

Descriptor::~Descriptor() {
  if (valid()) close(number_);
}

void throwErrno(std::string_view action) {
  const int cause = errno;
  throw Error(Code::Io, "cannot ", action, ": ", std::generic_category().message(cause));
}

Descriptor openToRead(const fs::path& path, const Descriptor* directory) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Descriptor file(openat(directory != nullptr ? directory->get() : AT_FDCWD, path.c_str(),
                         O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid()) throwErrno(directory != nullptr ? "open " + path.string() : "open it");
  return file;
}

struct stat statusOf(const Descriptor& file) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) throwErrno("read it");
  return status;
}

uint32_t fileSystemOf(const Descriptor& file) {
  struct statfs system{};
  return fstatfs(file.get(), &system) == 0 ? static_cast<uint32_t>(system.f_type) : 0;
}

bool isLocal(const Descriptor& file) {
  constexpr uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr auto kLocal =
      std::to_array<uint32_t>({EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                               F2FS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC, kZfsMagic});
  return std::ranges::count(kLocal, fileSystemOf(file)) != 0;
}

bool isDirectory(const Descriptor& file) { return S_ISDIR(statusOf(file).st_mode); }

Mapping contentsOf(const Descriptor& file, FileAccess access) {
  // Anything smaller is copied sooner than a lease is taken.
  constexpr size_t kLeastLeased = size_t{1} << 20;
  const struct stat status = statusOf(file);
  if (!S_ISREG(status.st_mode)) throw Error(Code::Io, "not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (access == FileAccess::Map) return Mapping::ofFile(file.get(), size);
  if (access == FileAccess::Safe && size >= kLeastLeased) {
    if (Mapping mapped = FileLease::map(file); mapped.size() != 0) return mapped;
  }

  Mapping contents = Mapping::anonymous(size);
  for (size_t done = 0; done < size;) {
    const ssize_t count =
        pread(file.get(), contents.data() + done, size - done, static_cast<off_t>(done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throwErrno("read it");
    if (count == 0) throw Error(Code::Io, "the file shrank while it was being read");
    done += static_cast<size_t>(count);
  }
  const timespec written = statusOf(file).st_mtim;
  if (written.tv_sec != status.st_mtim.tv_sec || written.tv_nsec != status.st_mtim.tv_nsec) {
    throw Error(Code::Io, "the file changed while it was being read");
  }
  return contents;
}

void checkFiles(std::span<const Mapping> contents) {
  for (const Mapping& file : contents) {
    if (FileLease* lease = file.lease()) lease->check();
  }
}

void writeAll(const Descriptor& file, const Pieces& pieces) {
  std::vector<iovec> vectors;
  for (const Bytes piece : pieces) {
    if (!piece.empty()) vectors.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
  }
  for (std::span<iovec> rest = vectors; !rest.empty();) {
    const auto batch = static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX));
    const ssize_t count = writev(file.get(), rest.data(), batch);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throwErrno("write it");
    auto written = static_cast<size_t>(count);
    for (; !rest.empty() && written >= rest.front().iov_len; rest = rest.subspan(1)) {
      written -= rest.front().iov_len;
    }
    if (written != 0) {
      rest.front().iov_base = static_cast<std::byte*>(rest.front().iov_base) + written;
      rest.front().iov_len -= written;
    }
  }
}

void createFile(const fs::path& path, const Pieces& pieces, const WriteHints& hints) {
  fillFile(createNamed(path, 0666), pieces, hints);
}

void replaceWithFile(const fs::path& path, const Pieces& pieces, bool executable,
                     const WriteHints& hints) {
  const mode_t mode = executable ? 0777 : 0666;
  // A file with no name leaves nothing behind if this process is killed.
  const Descriptor unnamed(open(parentOf(path).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
  const std::string link = concat("/proc/self/fd/", unnamed.get());
  const bool canLink = unnamed.valid() && access(link.c_str(), F_OK) == 0;
  if (canLink) fillFile(unnamed, pieces, hints);
  const auto write = [&](const fs::path& staged) {
    if (!canLink) return fillFile(createNamed(staged, mode), pieces, hints);
    if (linkat(AT_FDCWD, link.c_str(), AT_FDCWD, staged.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throwErrno("create it");
    }
  };
  replaceThrough(path, write, hints);
}

void replaceThrough(const fs::path& path, const std::function<void(const fs::path&)>& write,
                    const WriteHints& hints) {
  const StagingDirectory staging(parentOf(path), "create it");
  const fs::path staged = staging.path() / "new";
  write(staged);
  if (!hints.isTemporary) sync(staged);
  renameOver(staged, path);
  if (!hints.isTemporary) sync(parentOf(path));
}

void replaceWithDirectory(const fs::path& path, const std::function<void(const fs::path&)>& fill,
                          const WriteHints& hints) {
  const auto write = [&fill](const fs::path& staged) {
    if (mkdir(staged.c_str(), 0777) != 0) throwErrno("create it");
    fill(staged);
  };
  replaceThrough(path, write, hints);
}

}  // namespace aotc::support
