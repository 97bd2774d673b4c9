#pragma once

#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <string_view>

#include "packager/compile.h"

namespace aotc::packager {

/// Reports each stage as it starts, and logs how long it took.
class Stages {
 public:
  explicit Stages(const CompileOptions& options) : options_(options) {}

  template <typename Body>
  auto run(std::string_view name, const Body& body) {
    name_ = name;
    advance(0, 1);
    const spdlog::stopwatch watch;
    auto result = body();
    spdlog::debug("{}: {:.3f} s", name, watch.elapsed().count());
    return result;
  }

  void advance(size_t done, size_t total) const {
    if (options_.progress) options_.progress(name_, done, total);
  }

 private:
  const CompileOptions& options_;
  std::string_view name_;
};

}  // namespace aotc::packager
