// Warnings, which go to the embedding program, or else to standard error.
#pragma once

#include <cstdio>
#include <string>

namespace aotc::loader::cuda {

struct Log {
  void warn(const std::string& message) const {
    if (write != nullptr) return write(context, message.c_str());
    std::fprintf(stderr, "aotc: warning: %s\n", message.c_str());
  }

  void (*write)(void* context, const char* message) = nullptr;
  void* context = nullptr;
};

}  // namespace aotc::loader::cuda
