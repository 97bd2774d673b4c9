#include "diagnostics/load.h"

#include <spdlog/spdlog.h>

#include <charconv>

#include "loader/runtime/model.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::diagnostics {
namespace {

std::optional<Device> parseDevice(std::string_view text) {
  if (text.empty()) return {};
  if (text == "cpu") return Device::cpu();
  if (text == "cuda") return Device::cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    int32_t index = -1;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + kPrefix.size(), end, index).ptr == end && index >= 0) {
      return Device::cuda(index);
    }
  }
  throw UserError("there is no device '{}'; expected cpu, cuda, or such as cuda:1", text);
}

}  // namespace

LoadOptions loadOptionsFor(const ModelOptions& options) {
  LoadOptions load{.threads = options.threads,
                   .weights = options.weights,
                   .opLibraries = options.opLibraries,
                   .log = [](void* /*context*/, const char* text) { spdlog::warn("{}", text); },
                   .device = parseDevice(options.device),
                   .graphs = options.graphs,
                   .rank = options.rank,
                   .blocks = options.blocks};
  if (options.vendorLibraries == "required") load.vendorLibraries = VendorLibraries::Required;
  if (options.vendorLibraries == "off") load.vendorLibraries = VendorLibraries::Off;
  return load;
}

std::shared_ptr<loader::Model> loadModel(const ModelOptions& options, bool defersDevice) {
  const LoadOptions wanted = loadOptionsFor(options);
  std::vector<const char*> libraries;
  for (const std::filesystem::path& path : wanted.opLibraries) libraries.push_back(path.c_str());
  const aotc_load_options raw{.threads = wanted.threads,
                              .weights = wanted.weights.empty() ? nullptr : wanted.weights.c_str(),
                              .op_libraries = libraries.data(),
                              .op_library_count = libraries.size(),
                              .log = wanted.log,
                              .device = wanted.device.value_or(Device{}),
                              .defer_device = defersDevice ? 1 : 0,
                              .vendor_libraries = static_cast<int32_t>(wanted.vendorLibraries),
                              .graphs = wanted.graphs == 0 ? -1 : wanted.graphs,
                              .rank = wanted.rank,
                              .blocks = wanted.blocks};
  try {
    return std::make_shared<loader::Model>(options.artifact, raw);
  } catch (const support::Error& error) {
    throw support::Error(error.code(), options.artifact.string(), ": ", error.what());
  }
}

}  // namespace aotc::diagnostics
