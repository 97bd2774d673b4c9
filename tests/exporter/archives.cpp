#include "tests/exporter/archives.h"

#include <fmt/core.h>
#include <unistd.h>
#include <zip.h>

#include <cstdlib>
#include <fstream>

#include "exporter/pt2/zip.h"

namespace aotc::exporter {
namespace {

std::filesystem::path freshPath() {
  static int count = 0;
  return std::filesystem::temp_directory_path() / fmt::format("aotc-{}-{}.pt2", getpid(), count++);
}

}  // namespace

std::filesystem::path fixture(const std::string& name, const std::string& version) {
  const char* folder = std::getenv("AOTC_FIXTURES");
  return std::filesystem::path(folder != nullptr ? folder : "tests/fixtures") / version /
         (name + ".pt2");
}

Entries unzipped(const std::filesystem::path& path) {
  const Zip zip(mapFile(path));
  Entries entries;
  for (const std::string& name : zip.names()) entries[name] = zip.read(name).text();
  return entries;
}

TemporaryFile::TemporaryFile(const std::string& contents) : path_(freshPath()) {
  std::ofstream(path_, std::ios::binary) << contents;
}

TemporaryFile::TemporaryFile(const Entries& entries, bool deflate) : path_(freshPath()) {
  zipFile file = zipOpen(path_.c_str(), APPEND_STATUS_CREATE);
  for (const auto& [name, contents] : entries) {
    zipOpenNewFileInZip(file, name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr,
                        deflate ? Z_DEFLATED : 0, deflate ? Z_DEFAULT_COMPRESSION : 0);
    zipWriteInFileInZip(file, contents.data(), static_cast<unsigned>(contents.size()));
    zipCloseFileInZip(file);
  }
  zipClose(file, nullptr);
}

TemporaryFile::~TemporaryFile() {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

}  // namespace aotc::exporter
