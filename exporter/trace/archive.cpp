#include "exporter/trace/archive.h"

#include <minizip/zip.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>
#include "support/error.h"
#include "support/file.h"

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
  // `replaceThrough` would replace that too.
  if (std::filesystem::is_directory(std::filesystem::symlink_status(path))) {
    throw std::system_error(std::make_error_code(std::errc::is_a_directory),
                            "cannot write " + path.string());
  }
  try {
    support::replaceThrough(path, [this](const std::filesystem::path& staged) {
      zipFile zip = zipOpen64(staged.c_str(), APPEND_STATUS_CREATE);
      const bool isWritten = zip != nullptr && write(zip);
      if (zipClose(zip, nullptr) != ZIP_OK || !isWritten) support::throwErrno("write it");
    });
  } catch (const support::Error& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

}  // namespace aotc::exporter
