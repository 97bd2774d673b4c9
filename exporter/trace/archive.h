// What tracing makes: the parts of a .pt2 archive that `readArchive` needs, and no others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

namespace aotc::exporter {

/// Functions throw std::runtime_error.
class TracedArchive {
 public:
  /// Bytes that are kept in a temporary file.
  struct Blob {
    int64_t offset = 0;
    size_t size = 0;
  };

  TracedArchive();

  Blob keep(std::span<const std::byte> bytes);
  /// `name` is a path below the archive's top folder.
  void add(const std::string& name, Blob blob) { entries_[name] = blob; }
  void add(const std::string& name, const std::string& text) {
    add(name, keep(std::as_bytes(std::span(text))));
  }

  /// A failure leaves any earlier file as it was.
  void save(const std::filesystem::path& path) const;

 private:
  bool write(void* zip) const;

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  int64_t end_ = 0;
  std::map<std::string, Blob> entries_;
};

}  // namespace aotc::exporter
