// The code that the loader calls.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/codegen/module.h"

namespace aotc::kernels {

/// Defines `name`, an `aotc_abi_run` that does the schedule's steps. `launcherOf` names the
/// function that runs a kernel. Only an observable one reports its launches to the host.
/// `onGpu` says where the tensors are. Its foreign calls are numbered from `firstForeignCall`.
void defineHostFunction(Module& module, const std::string& name, const Schedule& schedule,
                        const std::function<std::string(const Kernel&)>& launcherOf,
                        bool isObservable, bool onGpu, int64_t firstForeignCall);

/// Defines the library's one exported symbol, which lists these functions. `gpuCode` makes the
/// pointer to its `aotc_abi_cuda_code`.
void defineQuery(Module& module, const std::vector<std::string>& functions,
                 const std::function<Val(Code&)>& gpuCode);

}  // namespace aotc::kernels
