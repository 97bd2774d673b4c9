#include "cli/terminal.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstdlib>

namespace aotc::cli {
namespace {

std::string_view variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

bool takesEscapes(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && variable("TERM") != "dumb";
}

}  // namespace

bool takesColour(std::FILE* stream) { return takesEscapes(stream) && variable("NO_COLOR").empty(); }

ProgressLine::ProgressLine()
    : isShown_(takesEscapes(stderr) && spdlog::get_level() == spdlog::level::info),
      cleanup_([this] { erase(); }) {}

void ProgressLine::show(std::string_view stage, size_t done, size_t total) {
  if (!isShown_) return;
  const std::string count = total > 1 ? fmt::format(" {}/{}", done, total) : "";
  std::fputs(fmt::format("\033[K{}{}\r", stage, count).c_str(), stderr);
}

void ProgressLine::erase() {
  if (isShown_.exchange(false)) std::fputs("\r\033[K", stderr);
}

}  // namespace aotc::cli
