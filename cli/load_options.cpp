#include "cli/load_options.h"

#include <spdlog/spdlog.h>

#include <charconv>

#include "ir/error.h"

namespace aotc::cli {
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
                   .rank = options.rank};
  if (options.vendorLibraries == "required") load.vendorLibraries = VendorLibraries::Required;
  if (options.vendorLibraries == "off") load.vendorLibraries = VendorLibraries::Off;
  return load;
}

}  // namespace aotc::cli
