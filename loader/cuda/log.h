// Warnings, which go to the embedding program or nowhere.
#pragma once

#include <string>

namespace aotc::loader::cuda {

struct Log {
  void warn(const std::string& message) const {
    if (write != nullptr) write(context, message.c_str());
  }

  void (*write)(void* context, const char* message) = nullptr;
  void* context = nullptr;
};

}  // namespace aotc::loader::cuda
