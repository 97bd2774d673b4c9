// Loops whose iterations may have the same target. Variables along which they cannot are spread
// over threads. If the others have few steps, those take effect in order, which gives the CPU's
// result. Otherwise updates are atomic, and of several plain writes any one wins.
#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/cuda/grid.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::kernels::cuda {
namespace {

constexpr int64_t kLongestInOrder = 32;
/// So many threads hide the time that each takes to walk its steps.
constexpr int64_t kManyThreads = 16 * 1024;

void emitAtomically(Emitter& emitter, const lowering::LoopKernel& loop) {
  emitter.withAddress(loop.target, [&](const Val& pointer) {
    const std::optional<Expr> term = termOf(loop.value);
    if (term && loop.value->op == Op::Add && byteSize(term->dtype()) >= 4) {
      const Val addend = emitter.value(*term);
      return emitter.commit([&] { addAtomically(pointer, addend); });
    }
    emitter.hoist(loop.value);
    const auto change = [&](Val old) {
      emitter.scoped([&] {
        emitter.bind(accumulator(old.dtype), old);
        old = emitter.value(loop.value);
      });
      return old;
    };
    emitter.commit([&] { updateAtomically(pointer, change); });
  });
}

/// Writes at `step` of the variables `others`, unless one of a few steps later has the same target.
void emitUnlessOverwritten(Emitter& emitter, const lowering::LoopKernel& loop, const Index& others,
                           const Sym& step) {
  Code& code = emitter.code();
  const Sym steps = product(extentsOf(others));
  const Sym later = spareVariable(2, steps);
  const Index place = lowering::unflatten(later, extentsOf(others));
  ir::Rewrite atLater;
  for (size_t d = 0; d < others.size(); ++d) atLater.variables.emplace_back(others[d], place[d]);
  emitter.withAddress(loop.target, [&](const Val& own) {
    const Val value = emitter.value(loop.value);
    Var isLast(code.integer(1, DType::Bool));
    const Val end = emitter.index(lessEqual(steps, kLongestInOrder) * steps);
    emitter.forEach(later, emitter.index(step + 1), end, [&] {
      emitter.withAddress(rewrite(loop.target, atLater), [&](const Val& theirs) {
        isLast.set(isLast.get() & ~eq(code.globalAddress(own), code.globalAddress(theirs)));
      });
    });
    code.when(isLast.get(), [&] { emitter.scoped([&] { emitter.store(loop.target, value); }); });
  });
}

}  // namespace

Grid planScatter(const Kernel& kernel, const lowering::LoopKernel& loop) {
  Index others = indexOver(kernel.extents);
  Index apart = digitsOf(loop.target, others);
  std::erase_if(others,
                [&](const Sym& variable) { return std::ranges::count(apart, variable) > 0; });
  const Sym steps = product(extentsOf(others));
  const bool updates = contains(loop.value, Op::Accumulator);
  // No atomic instruction is as narrow as a byte.
  const bool isInOrder =
      steps.bounds().max <= kLongestInOrder || (updates && byteSize(loop.target.dtype()) == 1);
  const bool isAtomic = updates && !isInOrder;

  lowering::LoopKernel own = loop;
  int lanes = 1;
  if (!isAtomic && !apart.empty() && storesAlong(loop.target, apart.back())) {
    const Sym column = apart.back();
    lanes = chooseLanes({loop.target, loop.value}, column);
    apart.back() = spareVariable(1, floorDiv(extentOf(column), lanes));
    own = substituted(loop, column, apart.back() * lanes + laneVariable(lanes));
  }
  const bool looksAhead =
      !updates && !others.empty() && product(extentsOf(apart)).hint() < kManyThreads;
  const Sym inOrder = isInOrder ? steps : choose(lessEqual(steps, kLongestInOrder), steps, 1);
  const Sym run = looksAhead ? 1 : inOrder;
  const Sym runs = isInOrder && !looksAhead ? less(0, steps) : ceilDiv(steps, max(run, 1));
  const Sym which = spareVariable(0, runs);
  return threadsOver(lowering::concat({which}, apart), [=](Emitter& emitter) {
    const auto emitStep = [&](const Val& step) {
      emitter.withLanes({laneVariable(lanes), emitter.code().integer(0), lanes}, [&] {
        bindAll(emitter, others, step);
        if (looksAhead) return emitUnlessOverwritten(emitter, own, others, which);
        isAtomic ? emitAtomically(emitter, own) : emitElement(emitter, own);
      });
    };
    const Val first = emitter.index(which * run);
    run == 1 ? emitStep(first)
             : emitter.code().loop(first, first + emitter.index(run), 1, emitStep);
  });
}

}  // namespace aotc::kernels::cuda
