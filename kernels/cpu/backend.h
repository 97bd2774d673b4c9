#pragma once

#include <map>
#include <set>

#include "kernels/backend.h"

namespace aotc::kernels {

/// Each kernel is a task for the thread pool, in an object file of its own, as each microkernel is.
class CpuBackend final : public Backend {
 public:
  std::vector<LauncherMaker> plan(const Function& function, std::vector<Job>& jobs) override;

 private:
  LauncherMaker planTask(const Function& function, const Kernel& kernel, std::vector<Job>& jobs);

  /// Their symbols.
  std::set<std::string> microkernels_;
  /// By the identity of the kernel, and the target.
  std::map<ir::Hash, LauncherMaker> launchers_;
};

}  // namespace aotc::kernels
