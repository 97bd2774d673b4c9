// TorchScript models, which the libtorch plug-in traces. Failures throw UserError.
#pragma once

#include <aotc/aotc.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "packager/compile.h"

namespace aotc::packager {

struct ExampleInput {
  /// Empty if it goes by position.
  std::string name;
  aotc_dtype dtype;
  std::vector<int64_t> shape;
  /// In row-major order.
  std::vector<std::byte> elements;
};

void checkIsTorchScript(const std::filesystem::path& model);

/// Traces a model that has passed that check, and calls `use` with a temporary archive of it. Any
/// UserError names the model instead.
void withTraceOf(const std::filesystem::path& model, const std::vector<ExampleInput>& inputs,
                 const CompileOptions& options,
                 const std::function<void(const std::filesystem::path& archive)>& use);

}  // namespace aotc::packager
