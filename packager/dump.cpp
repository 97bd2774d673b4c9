#include "packager/dump.h"

#include <cstring>
#include <fstream>

#include "support/compiler_error.h"

namespace aotc::packager {
namespace {

namespace fs = std::filesystem;

/// Lists the files of a dump, so that the next removes those and no others.
constexpr const char* kIndex = "stages.txt";

void write(const fs::path& path, std::string_view text, std::ios::openmode mode) {
  if (!(std::ofstream(path, mode) << text << std::flush)) {
    throw UserError("cannot write {}: {}", path.string(), std::strerror(errno));
  }
}

}  // namespace

Dump::Dump(fs::path directory) : directory_(std::move(directory)) {
  if (!isWanted()) return;
  if (std::error_code error; !fs::create_directories(directory_, error) && error) {
    throw UserError("cannot create the directory {}: {}", directory_.string(), error.message());
  }
  std::ifstream index(directory_ / kIndex);
  for (std::string name; std::getline(index, name);) {
    if (fs::is_regular_file(directory_ / fs::path(name).filename())) {
      fs::remove(directory_ / fs::path(name).filename());
    }
  }
  write(directory_ / kIndex, "", std::ios::trunc);
}

void Dump::stage(std::string_view name, std::string_view extension,
                 const std::function<std::string()>& text) {
  if (!isWanted()) return;
  const std::string file = fmt::format("{:02}-{}.{}", count_++, name, extension);
  std::string contents = text();
  if (contents == previous_) return;
  write(directory_ / kIndex, file + "\n", std::ios::app);
  write(directory_ / file, contents, std::ios::trunc);
  previous_ = std::move(contents);
}

}  // namespace aotc::packager
