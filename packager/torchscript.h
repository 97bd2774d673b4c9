// TorchScript models, which the libtorch plug-in traces. Failures throw UserError.
#pragma once

#include <aotc/aotc.h>

#include <cstddef>
#include <filesystem>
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

/// As `compile`, for a model that has passed that check.
void compileTorchScript(const std::filesystem::path& model, const std::vector<ExampleInput>& inputs,
                        const std::filesystem::path& output, const CompileOptions& options);

}  // namespace aotc::packager
