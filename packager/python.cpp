#include "packager/python.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace aotc::packager {

std::string findPython() {
  namespace fs = std::filesystem;
  const char* named = std::getenv("AOTC_PYTHON");  // NOLINT(concurrency-mt-unsafe)
  if (named != nullptr && *named != '\0') return named;
  std::error_code ignored;
  const fs::path beside = fs::read_symlink("/proc/self/exe", ignored).replace_filename("python3");
  return access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3";
}

}  // namespace aotc::packager
