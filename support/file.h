// Reading files, and replacing them atomically. Everything here throws Error.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "support/memory.h"

namespace aotc::support {

/// Bytes that are to be read one after another.
using Pieces = std::vector<Bytes>;

size_t sizeOf(const Pieces& pieces);
std::vector<std::byte> join(const Pieces& pieces);
/// Every chunk but the last has `chunkBytes`.
std::vector<Pieces> cutIntoChunks(const Pieces& pieces, size_t chunkBytes);

/// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  bool valid() const { return number_ >= 0; }

 private:
  int number_;
};

/// Throws "cannot `action`: " and what errno says.
[[noreturn]] void throwErrno(std::string_view action);

/// Opens a file or a directory. A relative path starts at `directory`, if that is given.
Descriptor openToRead(const std::filesystem::path& path, const Descriptor* directory = nullptr);
struct stat statusOf(const Descriptor& file);
bool isDirectory(const Descriptor& file);
/// As <linux/magic.h> numbers them, or 0.
uint32_t fileSystemOf(const Descriptor& file);
/// Whether it is on a file system that only this machine's kernel changes.
bool isLocal(const Descriptor& file);

enum class FileAccess : uint8_t {
  /// Mapped where writing to the file cannot then change or remove the pages, and otherwise copied.
  Safe,
  Copy,
  /// For a file that is known not to change.
  Map
};

/// The contents of a regular file.
Mapping contentsOf(const Descriptor& file, FileAccess access = FileAccess::Safe);
/// Throws if any may have changed since it was mapped. See `FileLease::check`.
void checkFiles(std::span<const Mapping> contents);

void writeAll(const Descriptor& file, const Pieces& pieces);

/// Ways to use less memory and time. They change no byte of a file.
struct WriteHints {
  /// A piece that is a whole Mapping, and is not needed again: its pages go as they are written.
  Bytes spent;
  /// Parts of the pieces, of which a reader will touch few pages.
  Pieces tables;
  /// It need not outlast a power cut, and so is not synced.
  bool isTemporary = false;
};

/// Makes a file that does not exist yet.
void createFile(const std::filesystem::path& path, const Pieces& pieces,
                const WriteHints& hints = {});

/// Readers of `path` see the old contents or all of the new, even after a kill or a power cut.
/// A directory at `path` is replaced too: the caller has decided that it may be.
void replaceWithFile(const std::filesystem::path& path, const Pieces& pieces, bool executable,
                     const WriteHints& hints = {});

/// Likewise, with whatever `write` makes under another name.
void replaceThrough(const std::filesystem::path& path,
                    const std::function<void(const std::filesystem::path&)>& write,
                    const WriteHints& hints = {});

/// Likewise, with a directory that `fill` writes under another name.
void replaceWithDirectory(const std::filesystem::path& path,
                          const std::function<void(const std::filesystem::path&)>& fill,
                          const WriteHints& hints = {});

}  // namespace aotc::support
