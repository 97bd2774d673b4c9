#include "kernels/cpu/brief.h"

#include "kernels/codegen/element.h"
#include "kernels/cpu/work.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

/// Over all of a loop's launches. They take a few milliseconds, and optimizing it about ten.
constexpr int64_t kMostOperations = int64_t{1} << 20;

/// For each kernel. One in a loop has too many.
std::vector<int64_t> countLaunches(const Schedule& schedule) {
  std::vector<int64_t> counts(schedule.kernels.size());
  int depth = 0;
  for (const lowering::Step& step : schedule.steps) {
    if (std::holds_alternative<lowering::Loop>(step.action)) ++depth;
    if (std::holds_alternative<lowering::EndLoop>(step.action)) --depth;
    if (const auto* launch = std::get_if<lowering::Launch>(&step.action))
      counts[launch->kernel] += depth == 0 ? 1 : kMostOperations + 1;
  }
  return counts;
}

LauncherMaker planBriefLoop(const Kernel& kernel, int64_t launches) {
  const auto* loop = std::get_if<lowering::LoopKernel>(&kernel.body);
  // A reduction would be rounded otherwise than across lanes.
  if (loop == nullptr || !loop->distinct || contains(loop->value, Op::Reduce)) return {};
  const int operations = lowering::sizeOf(loop->value);
  const int64_t mostElements = kMostOperations / std::max<int64_t>(operations * launches, 1);
  if (mostElements == 0 || product(kernel.extents).bounds().max > mostElements) return {};
  const Work work = workOver(indexOver(kernel.extents), operations,
                             [loop](Emitter& emitter) { emitElement(emitter, *loop); });
  return [&kernel, work](Module& module, const std::string& name) {
    const std::string task = name + ".task";
    defineTask(module, task, kernel, work);
    defineLauncher(module, name, task, kernel, work);
  };
}

}  // namespace

std::vector<LauncherMaker> planBriefLoops(const Function& function) {
  const std::vector<Kernel>& kernels = function.schedule->kernels;
  std::vector<LauncherMaker> launchers(kernels.size());
  if (!function.runsOnce) return launchers;
  const std::vector<int64_t> launches = countLaunches(*function.schedule);
  for (size_t i = 0; i < kernels.size(); ++i) launchers[i] = planBriefLoop(kernels[i], launches[i]);
  return launchers;
}

}  // namespace aotc::kernels
