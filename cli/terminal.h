// What is shown only to a person at a terminal.
#pragma once

#include <atomic>
#include <cstdio>
#include <string_view>

#include "support/cleanup.h"

namespace aotc::cli {

/// It is a terminal, TERM is not "dumb", and NO_COLOR is unset or empty.
bool takesColour(std::FILE* stream);

/// One line of standard error, rewritten in place. The cursor stays at its start, so that anything
/// logged meanwhile covers it. It shows nothing but on a terminal, and nothing after -q or -v.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  void show(std::string_view stage, size_t done = 0, size_t total = 1);

 private:
  void erase();

  std::atomic<bool> isShown_;
  support::Cleanup cleanup_;
};

/// Calls `work` with a function that shows the name of a stage, until `work` returns.
template <typename Work>
auto withProgress(const Work& work) {
  ProgressLine line;
  return work([&line](std::string_view stage) { line.show(stage); });
}

}  // namespace aotc::cli
