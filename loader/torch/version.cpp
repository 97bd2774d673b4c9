// The plug-in's entry. Nothing here may depend on libtorch's C++ ABI, which is what it checks.
#include <dlfcn.h>
#include <torch/csrc/api/include/torch/version.h>

#include <cstdint>
#include <string>

#include "loader/torch/operators.h"
#include "loader/torch/plugin.h"

namespace aotc::plugin {
namespace {

std::string runningVersion() {
  // Has the major, minor and patch numbers in its top bytes. torch 2.9 added it.
  const auto query =
      reinterpret_cast<uint64_t (*)()>(dlsym(RTLD_DEFAULT, "aoti_torch_abi_version"));
  if (query == nullptr) return "older than 2.9";
  const auto part = [version = query()](int shift) {
    return std::to_string(version >> shift & 255);
  };
  return part(56) + "." + part(48) + "." + part(40);
}

const char* checkVersion() {
  static const std::string built = std::to_string(TORCH_VERSION_MAJOR) + "." +
                                   std::to_string(TORCH_VERSION_MINOR) + "." +
                                   std::to_string(TORCH_VERSION_PATCH);
  static const std::string running = runningVersion();
  static const std::string problem =
      "was built for torch " + built + ", but the libtorch of this process is " + running;
  return running == built ? nullptr : problem.c_str();
}

}  // namespace
}  // namespace aotc::plugin

const aotc_torch_plugin* aotc_torch_query_v1() {
  using namespace aotc::plugin;  // NOLINT(google-build-using-namespace)
  static constexpr aotc_torch_plugin kPlugin = {sizeof(kPlugin), checkVersion, findOperator,
                                                describeOperator};
  return &kPlugin;
}
