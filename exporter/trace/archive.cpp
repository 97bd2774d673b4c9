#include "exporter/trace/archive.h"

#include <minizip/zip.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

namespace aotc::exporter {
namespace {

[[noreturn]] void fail(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace

TracedArchive::TracedArchive() : file_(std::tmpfile(), std::fclose) {
  if (!file_) fail("cannot create a temporary file for the trace");
}

TracedArchive::Blob TracedArchive::keep(std::span<const std::byte> bytes) {
  if (!bytes.empty() && (std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1 ||
                         std::fflush(file_.get()) != 0)) {
    fail("cannot write the trace to a temporary file");
  }
  const Blob blob{end_, bytes.size()};
  end_ += std::ssize(bytes);
  return blob;
}

bool TracedArchive::write(void* zip) const {
  std::vector<std::byte> chunk(size_t{1} << 20);
  for (const auto& [name, blob] : entries_) {
    const std::string path = "model/" + name;
    const int isLarge = blob.size >= UINT32_MAX ? 1 : 0;
    if (zipOpenNewFileInZip64(zip, path.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0, 0,
                              isLarge) != ZIP_OK) {
      return false;
    }
    for (size_t done = 0; done < blob.size;) {
      const ssize_t count = pread(fileno(file_.get()), chunk.data(),
                                  std::min(chunk.size(), blob.size - done), blob.offset + done);
      if (count <= 0 || zipWriteInFileInZip(zip, chunk.data(), count) != ZIP_OK) return false;
      done += count;
    }
    if (zipCloseFileInZip(zip) != ZIP_OK) return false;
  }
  return true;
}

void TracedArchive::save(const std::filesystem::path& path) const {
  const std::string partial = path.string() + ".part" + std::to_string(gettid());
  zipFile zip = zipOpen64(partial.c_str(), APPEND_STATUS_CREATE);
  if (zip == nullptr) fail("cannot write " + path.string());
  const bool isWritten = write(zip);
  if (zipClose(zip, nullptr) == ZIP_OK && isWritten && rename(partial.c_str(), path.c_str()) == 0) {
    return;
  }
  const int error = errno;
  unlink(partial.c_str());
  errno = error;
  fail("cannot write " + path.string());
}

}  // namespace aotc::exporter
