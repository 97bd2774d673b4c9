// An entry's file is the digest of the rest, and then each item after its size.
#include "packager/cache.h"

#include <link.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "loader/format/digest.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::packager {
namespace {

namespace fs = std::filesystem;
using support::Bytes;

constexpr uint32_t kDefaultMib = 1024;
/// Keeps the directory quick to list.
constexpr size_t kMostEntries = 4096;
constexpr std::string_view kExtension = ".entry";

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

fs::path defaultDirectory() {
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "aotc";
  }
  const fs::path home = variable("HOME");
  return home.empty() ? home : home / ".cache/aotc";
}

/// The ELF notes of this program and of LLVM, among which the linker put a hash of each.
std::string buildIds() {
  std::string notes;
  const auto addNotes = [](dl_phdr_info* object, size_t /*size*/, void* result) {
    const std::string_view name = object->dlpi_name;
    if (!name.empty() && name.find("libLLVM") == std::string_view::npos) return 0;
    for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      static_cast<std::string*>(result)->append(
          reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr), segment.p_memsz);
    }
    return 0;
  };
  dl_iterate_phdr(addNotes, &notes);
  return notes;
}

/// Empty if the file is damaged.
support::Pieces itemsOf(Bytes file) {
  if (file.size() < sizeof(loader::Digest)) return {};
  Bytes rest = file.subspan(sizeof(loader::Digest));
  const loader::Digest digest = loader::digestOf({rest}, *support::ThreadPool::shared());
  if (std::memcmp(digest.data(), file.data(), digest.size()) != 0) return {};
  support::Pieces items;
  for (uint64_t size = 0; rest.size() >= sizeof(size); rest = rest.subspan(sizeof(size) + size)) {
    std::memcpy(&size, rest.data(), sizeof(size));
    if (size > rest.size() - sizeof(size)) return {};
    items.push_back(rest.subspan(sizeof(size), size));
  }
  return items;
}

}  // namespace

Cache Cache::fromEnvironment() {
  uint32_t mib = kDefaultMib;
  if (const std::string_view text = variable("AOTC_CACHE_MIB"); !text.empty()) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), mib);
    if (end != text.end() || error != std::errc()) {
      throw UserError("AOTC_CACHE_MIB is '{}'; expected a number", text);
    }
  }
  Cache cache;
  cache.directory_ = variable("AOTC_CACHE_DIR");
  if (cache.directory_.empty()) cache.directory_ = defaultDirectory();
  cache.limit_ = cache.directory_.empty() ? 0 : uint64_t{mib} << 20;
  cache.compiler_ = buildIds();
  return cache;
}

std::optional<Cache::Entry> Cache::find(const ir::Hash& key) const {
  if (!isOn()) return std::nullopt;
  try {
    const support::Descriptor file = support::openToRead(pathOf(key));
    Entry entry{contentsOf(file)};
    entry.items = itemsOf(entry.file.bytes());
    if (entry.items.empty()) return std::nullopt;
    futimens(file.get(), nullptr);  // Marks it as used, unless the cache is read-only.
    return entry;
  } catch (const support::Error&) {
    return std::nullopt;
  }
}

void Cache::store(const ir::Hash& key, const support::Pieces& items) const {
  if (!isOn() || support::sizeOf(items) > limit_) return;
  std::vector<uint64_t> sizes(items.size());
  support::Pieces pieces;
  for (size_t i = 0; i < items.size(); ++i) {
    sizes[i] = items[i].size();
    pieces.insert(pieces.end(), {std::as_bytes(std::span(&sizes[i], 1)), items[i]});
  }
  const loader::Digest digest = loader::digestOf(pieces, *support::ThreadPool::shared());
  pieces.insert(pieces.begin(), std::as_bytes(std::span(digest)));
  try {
    fs::create_directories(directory_);
    support::replaceWithFile(pathOf(key), pieces, /*executable=*/false, {.isTemporary = true});
    evict();
  } catch (const std::runtime_error& error) {
    spdlog::debug("not cached in {}: {}", directory_.string(), error.what());
  }
}

fs::path Cache::pathOf(ir::Hash key) const {
  key.add(compiler_);
  return directory_ / fmt::format("{:016x}{:016x}{}", key.high, key.low, kExtension);
}

void Cache::evict() const {
  std::vector<std::tuple<std::pair<int64_t, int64_t>, uint64_t, fs::path>> entries;
  for (const fs::path& path : fs::directory_iterator(directory_)) {
    struct stat status{};
    const bool isOurs = path.extension() == kExtension && path.stem().native().size() == 32;
    // Another process may have removed it meanwhile.
    if (!isOurs || stat(path.c_str(), &status) != 0) continue;
    entries.emplace_back(std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec), status.st_size,
                         path);
  }
  std::ranges::sort(entries, std::greater());
  uint64_t total = 0;
  size_t count = 0;
  for (const auto& [used, size, path] : entries) {
    total += size;
    std::error_code ignored;
    if (++count > kMostEntries || total > limit_) fs::remove(path, ignored);
  }
}

}  // namespace aotc::packager
