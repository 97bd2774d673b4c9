// Kernels of several stages. A unit is a tile, and the thread that takes it does all the work of
// each stage in turn.
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/work.h"
#include "lowering/indexing.h"
#include "lowering/schedule/first_tile.h"

namespace aotc::kernels {
namespace {

/// Gives the emitter an operand for each local tensor, or leaves the task.
void addLocals(Emitter& emitter, const lowering::StagedKernel& staged) {
  const Val scratch = threadScratch(emitter, emitter.code().integer(staged.scratchBytes));
  for (const int64_t offset : staged.locals) emitter.addOperand(scratch + offset);
}

}  // namespace

Work planWork(const Kernel& kernel, const lowering::StagedKernel& staged, const Target& target) {
  Work whole{.units = {product(kernel.extents)}};
  std::vector<Work> stages;
  for (const Kernel& stage : staged.stages) {
    const Work& work = stages.emplace_back(planWork(stage, target));
    whole.cyclesPerUnit =
        whole.cyclesPerUnit + atFirstTile(staged, product(work.units) * work.cyclesPerUnit);
    whole.microkernels = lowering::concat(whole.microkernels, work.microkernels);
  }
  const Sym tile = Sym::variable(0, whole.units[0]);
  whole.emit = [=, &kernel, &staged](Emitter& emitter, const std::vector<Val>& /*outer*/,
                                     const Val& begin, const Val& end) {
    Code& code = emitter.code();
    addLocals(emitter, staged);
    code.loop(begin, end, 1, [&](const Val& unit) {
      // The stages have variables of their own, so the tile's is gone by the time that they start.
      std::vector<Val> position;
      emitter.scoped([&] {
        emitter.bind(tile, unit);
        for (const Sym& part : lowering::unflatten(tile, kernel.extents))
          position.push_back(emitter.index(part));
      });
      for (const Work& stage : stages) {
        emitter.scoped([&] {
          for (size_t d = 0; d < position.size(); ++d)
            emitter.bind(staged.position[d], position[d]);
          const Val units = emitter.index(product(stage.units));
          code.when(0 < units, [&] { emitUnits(emitter, stage, code.integer(0), units); });
        });
      }
    });
  };
  return whole;
}

}  // namespace aotc::kernels
