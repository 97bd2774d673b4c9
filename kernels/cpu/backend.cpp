#include "kernels/cpu/backend.h"

#include "kernels/cpu/brief.h"
#include "kernels/cpu/prebuilt.h"
#include "kernels/cpu/quicksort.h"
#include "kernels/cpu/work.h"
#include "kernels/identity.h"

namespace aotc::kernels {

std::vector<LauncherMaker> CpuBackend::plan(const Function& function, std::vector<Job>& jobs) {
  const std::vector<Kernel>& kernels = function.schedule->kernels;
  std::vector<LauncherMaker> launchers = planBriefLoops(function);
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (launchers[i]) continue;
    LauncherMaker& launcher = launchers_[identityOf(kernels[i]).add(function.target.name)];
    if (!launcher) launcher = planTask(function, kernels[i], jobs);
    launchers[i] = launcher;
  }
  return launchers;
}

LauncherMaker CpuBackend::planTask(const Function& function, const Kernel& kernel,
                                   std::vector<Job>& jobs) {
  const Target& target = function.target;
  const Work work = planWork(kernel, target);
  for (const TileFunction& tile : work.microkernels) {
    for (const Microkernel* choice : tile.choices()) {
      if (!microkernels_.insert(tile.symbol(*choice)).second) continue;
      jobs.push_back({.target = tile.targetOf(*choice),
                      .define = [=](Module& module) { tile.define(module, *choice); },
                      .prebuilt = prebuiltObject(tile.symbol(*choice))});
    }
  }
  if (std::holds_alternative<lowering::ArgsortKernel>(kernel.body) &&
      microkernels_.insert(quicksortSymbol(target)).second) {
    jobs.push_back({target, [&target](Module& module) { defineQuicksort(module, target); }});
  }
  const std::string task = symbolOf(function, kernel.name);
  jobs.push_back(
      {target, [=, &kernel](Module& module) { defineTask(module, task, kernel, work); }});
  return [=, &kernel](Module& module, const std::string& name) {
    defineLauncher(module, name, task, kernel, work);
  };
}

}  // namespace aotc::kernels
