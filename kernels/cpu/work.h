// How a kernel's work is shared among threads.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/codegen/emitter.h"
#include "kernels/codegen/module.h"
#include "kernels/cpu/microkernel.h"

namespace aotc::kernels {

/// A kernel as units that may be done in any order, by any threads, with the same result.
struct Work {
  /// The units are the elements of this shape, in row-major order. It has at least one dimension.
  Shape units;
  /// Roughly, in processor cycles.
  Sym cyclesPerUnit;
  /// Emits the code for neighbouring units: those at `outer` whose last index is in [begin, end).
  std::function<void(Emitter&, const std::vector<Val>& outer, const Val& begin, const Val& end)>
      emit;
  /// Those that it calls.
  std::vector<TileFunction> microkernels;
};

/// Each keeps references to its arguments.
Work planWork(const Kernel& kernel, const Target& target);
Work planWork(const Kernel& kernel, const lowering::LoopKernel& loop, const Target& target);
Work planWork(const Kernel& kernel, const lowering::ScanKernel& scan, const Target& target);
Work planWork(const Kernel& kernel, const lowering::ArgsortKernel& sort, const Target& target);
Work planWork(const Kernel& kernel, const lowering::ProductKernel& gemm, const Target& target);
Work planWork(const Kernel& kernel, const lowering::StagedKernel& staged, const Target& target);
Work planWork(const Kernel& kernel, const lowering::AttentionKernel& attention,
              const Target& target);

/// Work whose units are the iterations of `variables`, which are bound when `body` is called.
Work workOver(const Index& variables, const Sym& cyclesPerUnit, std::function<void(Emitter&)> body);

/// Emits the units [begin, end), of which there must be some.
void emitUnits(Emitter& emitter, const Work& work, const Val& begin, const Val& end);

/// Defines `name`, an `aotc_abi_task` that does some of the work.
void defineTask(Module& module, const std::string& name, const Kernel& kernel, const Work& work);

/// Defines `name(call, operands..., symbols...)`, which runs `task` until all of the work is done.
/// It goes to the thread pool only with enough to be worth that.
void defineLauncher(Module& module, const std::string& name, const std::string& task,
                    const Kernel& kernel, const Work& work);

}  // namespace aotc::kernels
