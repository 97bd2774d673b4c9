// The code that the loader calls.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace aotc::kernels {

/// The name of the function that runs one of its kernels.
inline std::string launcherOf(const Function& function, const Kernel& kernel) {
  return symbolOf(function, "launch_" + kernel.name);
}

/// Defines the `aotc_abi_run` that does the steps of its schedule. The module has its launchers.
void defineHostFunction(Module& module, const Function& function, const Backend& backend);

/// Defines the library's one exported symbol, which lists these functions. `deviceCode` makes the
/// pointer to its `aotc_abi_cuda_code`.
void defineQuery(Module& module, const std::vector<std::string>& functions,
                 const std::function<Val(Code&)>& deviceCode);

}  // namespace aotc::kernels
