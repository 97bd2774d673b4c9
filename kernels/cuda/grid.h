// How a kernel's work is shared among a GPU's threads.
#pragma once

#include <functional>
#include <optional>

#include "kernels/codegen/element.h"
#include "kernels/cuda/ptx.h"

namespace aotc::kernels::cuda {

struct Grid {
  /// 0 if there is nothing to do.
  Sym blocks;
  int threads;
  /// Emits what one thread does.
  std::function<void(Emitter&)> emit;
  /// Unless it is 0, the kernel has a further operand of so many bytes, and the call's counters.
  Sym workspaceBytes = 0;
};

/// Each keeps references to its arguments.
Grid planGrid(const Kernel& kernel, const lowering::LoopKernel& loop);
Grid planGrid(const Kernel& kernel, const lowering::ScanKernel& whole);
Grid planGrid(const Kernel& kernel, const lowering::ArgsortKernel& sort);
Grid planGrid(const Kernel& kernel, const lowering::AttentionKernel& attention);
Grid planGrid(const Kernel& kernel, const lowering::ProductKernel& tiled);
Grid planGrid(const Kernel& kernel, const lowering::JoinedKernel& joined);
/// Of which at most one has blocks, at any sizes. None unless the product suits this kernel.
std::vector<Grid> planStreamed(const Kernel& kernel, const lowering::ProductKernel& tiled);

// The ways to run a loop, of which `planGrid` takes the first that applies.

/// For a loop whose iterations may have the same target.
Grid planScatter(const Kernel& kernel, const lowering::LoopKernel& loop);
/// Several threads share each reduction.
std::optional<Grid> planTeams(const Kernel& kernel, const lowering::LoopKernel& loop);
/// What is read across memory goes through a tile of shared memory.
std::optional<Grid> planTranspose(const Kernel& kernel, const lowering::LoopKernel& loop,
                                  size_t mostTiles);

// What the plans have in common.

inline constexpr int kBlockThreads = 256;

/// The number of the block within its grid, which may be only a part of the launch.
inline Sym blockSymbol() { return Sym::symbol("block", {0, INT32_MAX}, 0); }
/// Emits what a thread of that block does.
void emitBlock(Emitter& emitter, const Grid& grid, const Val& block);

/// A variable for a plan's own use. `number` is below 16.
Sym spareVariable(int number, const Sym& extent);
/// The one that runs across a thread's vector.
inline Sym laneVariable(int lanes) { return spareVariable(15, lanes); }

Shape extentsOf(const Index& variables);
/// The row-major index of a position, which must be in range.
std::vector<Val> unflatten(Emitter& emitter, const Val& position, const Shape& extents);
void bindAll(Emitter& emitter, const Index& variables, const Val& position);
/// A thread for each value of the variables, which are bound when `body` is called.
Grid threadsOver(const Index& variables, std::function<void(Emitter&)> body);
/// Likewise, a block for each.
Grid blocksOver(const Index& variables, int threads, std::function<void(Emitter&)> body);
/// The size of a block that has a thread for each of so many items, as far as it can.
int threadsFor(const Sym& items);

Expr substituted(const Expr& x, const Sym& variable, const Sym& replacement);
/// The subexpressions with this operator that are evaluated whatever the data: those in no branch
/// and no lookup. Inner ones come first.
std::vector<Expr> findUnguarded(const Expr& root, Op op);
/// Whether elements along `column` are stored side by side.
bool storesAlong(const Expr& target, const Sym& column);
/// How many elements along `variable` a thread should take at once, to move up to 16 bytes.
int chooseLanes(const std::vector<Expr>& exprs, const Sym& variable);
/// The loop, with a variable replaced.
lowering::LoopKernel substituted(lowering::LoopKernel loop, const Sym& variable,
                                 const Sym& replacement);
/// `x` if the step is `apply(op, accumulator, x)`, or the reverse, with no accumulator in `x`.
std::optional<Expr> termOf(const Expr& step);

}  // namespace aotc::kernels::cuda
