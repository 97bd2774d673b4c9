// The checked-in archives, and altered copies of them.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace aotc::exporter {

/// Under $AOTC_FIXTURES, or else tests/fixtures in the working directory.
std::filesystem::path fixture(const std::string& name, const std::string& version = "2.16.0");

/// The contents of a zip archive, by name.
using Entries = std::map<std::string, std::string>;
Entries unzipped(const std::filesystem::path& path);

/// A file that is deleted with this object.
class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& contents);
  explicit TemporaryFile(const Entries& entries, bool deflate = false);
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace aotc::exporter
