#include "exporter/pt2/zip.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unzip.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "ir/error.h"

namespace aotc::exporter {
namespace {

/// Deflate cannot do better, so an entry that claims more is lying about its size.
constexpr uint64_t kBestCompression = 1032;
/// For all the compressed entries that are read from one archive. Stored entries have no limit.
constexpr uint64_t kMostExpandedBytes = uint64_t{16} << 30;
constexpr size_t kLongestName = 0xffff;

/// The memory that minizip reads as if it were a file.
struct Stream {
  std::span<const std::byte> data;
  uint64_t position = 0;
};

Stream& streamOf(void* opaque) { return *static_cast<Stream*>(opaque); }

zlib_filefunc64_def functionsFor(Stream& stream) {
  zlib_filefunc64_def functions{};
  functions.opaque = &stream;
  functions.zopen64_file = [](void* opaque, const void*, int) { return opaque; };
  functions.zclose_file = [](void*, void*) { return 0; };
  functions.zerror_file = [](void*, void*) { return 0; };
  functions.ztell64_file = [](void* opaque, void*) -> ZPOS64_T {
    return streamOf(opaque).position;
  };
  functions.zread_file = [](void* opaque, void*, void* buffer, uLong size) -> uLong {
    Stream& from = streamOf(opaque);
    size = std::min<uint64_t>(size, from.data.size() - from.position);
    std::copy_n(from.data.data() + from.position, size, static_cast<std::byte*>(buffer));
    from.position += size;
    return size;
  };
  functions.zseek64_file = [](void* opaque, void*, ZPOS64_T offset, int origin) -> long {
    Stream& in = streamOf(opaque);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += in.position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += in.data.size();
    if (offset > in.data.size()) return -1;
    in.position = offset;
    return 0;
  };
  return functions;
}

std::string lastError() { return std::generic_category().message(errno); }

/// Expands the open entry, and closes it. False if its data or its checksum is wrong.
bool inflateEntry(unzFile file, std::span<std::byte> out) {
  while (!out.empty()) {
    const size_t chunk = std::min<size_t>(out.size(), size_t{1} << 30);
    const int count = unzReadCurrentFile(file, out.data(), static_cast<unsigned>(chunk));
    if (count <= 0) break;
    out = out.subspan(count);
  }
  return unzCloseCurrentFile(file) == UNZ_OK && out.empty();
}

}  // namespace

Bytes mapFile(const std::filesystem::path& path) {
  // O_NONBLOCK, so that a pipe with no writer is refused and not waited for.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw UserError("cannot open it: {}", lastError());
  const std::unique_ptr<const int, void (*)(const int*)> closer(
      &descriptor, [](const int* opened) { close(*opened); });
  struct stat status{};
  if (fstat(descriptor, &status) != 0) throw UserError("cannot open it: {}", lastError());
  if (S_ISDIR(status.st_mode)) throw UserError("it is a directory, not a file");
  if (!S_ISREG(status.st_mode)) throw UserError("it is a pipe or a device, not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) throw UserError("cannot map it: {}", lastError());
  return {{static_cast<const std::byte*>(start), size},
          std::shared_ptr<void>(start, [size](void* mapped) { munmap(mapped, size); })};
}

struct Zip::Reader {
  Bytes archive;
  Stream stream;
  uint64_t expandedBytes = 0;
  std::unique_ptr<void, int (*)(unzFile)> file{nullptr, unzClose};
};

Zip::Zip(Bytes archive) : reader_(std::make_shared<Reader>()) {
  reader_->stream.data = archive.data;
  reader_->archive = std::move(archive);
  zlib_filefunc64_def functions = functionsFor(reader_->stream);
  reader_->file.reset(unzOpen2_64("", &functions));
  unzFile file = reader_->file.get();
  unz_global_info64 totals{};
  if (file == nullptr || unzGetGlobalInfo64(file, &totals) != UNZ_OK) {
    throw UserError("the zip archive has no directory at its end: it is truncated or damaged");
  }
  std::string buffer(kLongestName + 1, '\0');
  for (uint64_t i = 0; i < totals.number_entry; ++i) {
    unz_file_info64 info{};
    unz64_file_pos position{};
    if ((i == 0 ? unzGoToFirstFile(file) : unzGoToNextFile(file)) != UNZ_OK ||
        unzGetCurrentFileInfo64(file, &info, buffer.data(), buffer.size(), nullptr, 0, nullptr,
                                0) != UNZ_OK ||
        unzGetFilePos64(file, &position) != UNZ_OK) {
      throw UserError("the zip archive's directory cannot be read: it is truncated or damaged");
    }
    std::string name = buffer.substr(0, info.size_filename);
    if (name.ends_with('/')) continue;
    if (!entries_.emplace(name, Entry{position.pos_in_zip_directory, position.num_of_file})
             .second) {
      throw UserError("the zip archive has two entries named '{}'", name);
    }
    names_.push_back(std::move(name));
  }
}

const Bytes& Zip::file() const { return reader_->archive; }

Bytes Zip::read(std::string_view name, uint64_t limit) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw UserError("the zip archive has no entry '{}'", name);
  const auto damaged = [&] { return UserError("the zip entry '{}' is damaged", name); };

  unzFile file = reader_->file.get();
  const unz64_file_pos position{found->second.directoryOffset, found->second.number};
  unz_file_info64 info{};
  if (unzGoToFilePos64(file, &position) != UNZ_OK ||
      unzGetCurrentFileInfo64(file, &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK) {
    throw damaged();
  }
  if (info.uncompressed_size > limit) {
    throw UserError("the zip entry '{}' has {} bytes; the limit is {}", name,
                    info.uncompressed_size, limit);
  }
  if ((info.flag & 1) != 0) throw UserError("the zip entry '{}' is encrypted", name);
  if (info.compression_method != 0 && info.compression_method != Z_DEFLATED) {
    throw UserError("the zip entry '{}' uses compression method {}; only deflate is supported",
                    name, info.compression_method);
  }
  if (unzOpenCurrentFile(file) != UNZ_OK) throw damaged();

  const std::span<const std::byte> all = reader_->archive.data;
  const uint64_t start = unzGetCurrentFileZStreamPos64(file);
  if (start > all.size() || info.compressed_size > all.size() - start) throw damaged();
  if (info.compression_method == 0) {
    if (info.uncompressed_size != info.compressed_size) throw damaged();
    return {all.subspan(start, info.compressed_size), reader_->archive.owner};
  }
  if (info.uncompressed_size / kBestCompression > info.compressed_size) throw damaged();
  if (info.uncompressed_size > kMostExpandedBytes - reader_->expandedBytes) {
    throw UserError(
        "its compressed entries expand to more than the limit of {} GiB\n  help: store them "
        "uncompressed, as torch.export.save does",
        kMostExpandedBytes >> 30);
  }
  reader_->expandedBytes += info.uncompressed_size;
  // Uninitialised, so that an entry which lies about its size touches no more than it holds.
  const std::shared_ptr<std::byte[]> owner =
      std::make_unique_for_overwrite<std::byte[]>(info.uncompressed_size);
  const std::span<std::byte> expanded(owner.get(), info.uncompressed_size);
  if (!inflateEntry(file, expanded)) throw damaged();
  return {expanded, owner};
}

}  // namespace aotc::exporter
