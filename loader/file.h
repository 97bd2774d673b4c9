// Reading files, and replacing them atomically. Everything here throws Error.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "loader/memory.h"

namespace aotc::loader {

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
bool isDirectory(const Descriptor& file);

/// The contents of a regular file: mapped, or with `copy` in memory of their own.
Mapping contentsOf(const Descriptor& file, bool copy);

void writeAll(const Descriptor& file, const Pieces& pieces);

/// Ways to use less memory. They change no byte of a file.
struct WriteHints {
  /// A piece that is a whole Mapping, and is not needed again: its pages go as they are written.
  Bytes spent;
  /// Parts of the pieces, of which a reader will touch few pages.
  Pieces tables;
};

/// Makes a file that does not exist yet.
void createFile(const std::filesystem::path& path, const Pieces& pieces,
                const WriteHints& hints = {});

/// Readers of `path` see the old contents or all of the new, even if this process is killed.
/// A directory at `path` is replaced too: the caller has decided that it may be.
void replaceWithFile(const std::filesystem::path& path, const Pieces& pieces, bool executable,
                     const WriteHints& hints = {});

/// Likewise, with whatever `write` makes under another name.
void replaceThrough(const std::filesystem::path& path,
                    const std::function<void(const std::filesystem::path&)>& write);

/// Likewise, with a directory that `fill` writes under another name.
void replaceWithDirectory(const std::filesystem::path& path,
                          const std::function<void(const std::filesystem::path&)>& fill);

}  // namespace aotc::loader
