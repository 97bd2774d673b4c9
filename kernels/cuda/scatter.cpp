// Loops whose iterations may have the same target. Variables along which they cannot are spread
// over threads. The others are walked in order if that is quick, which gives the CPU's result. If
// it is not, they are spread too: updates are then atomic, and of several plain writes any one
// wins.
#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/cuda/grid.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::kernels::cuda {
namespace {

constexpr int64_t kLongestInOrder = 32;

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

}  // namespace

Grid planScatter(const Kernel& kernel, const lowering::LoopKernel& loop) {
  Index others = indexOver(kernel.extents);
  const Index apart = digitsOf(loop.target, others);
  std::erase_if(others,
                [&](const Sym& variable) { return std::ranges::count(apart, variable) > 0; });
  const Sym steps = product(extentsOf(others));
  const bool updates = contains(loop.value, Op::Accumulator);
  // No atomic instruction is as narrow as a byte.
  const bool isInOrder =
      steps.bounds().max <= kLongestInOrder || (updates && byteSize(loop.target.dtype()) == 1);
  const Sym run = isInOrder ? steps : choose(lessEqual(steps, kLongestInOrder), steps, 1);
  const Sym runs = isInOrder ? less(0, steps) : ceilDiv(steps, max(run, 1));
  const Sym which = spareVariable(0, runs);
  return threadsOver(lowering::concat({which}, apart), [=, &loop](Emitter& emitter) {
    const Val first = emitter.index(which * run);
    emitter.code().loop(first, first + emitter.index(run), 1, [&](const Val& step) {
      emitter.scoped([&] {
        bindAll(emitter, others, step);
        updates && !isInOrder ? emitAtomically(emitter, loop) : emitElement(emitter, loop);
      });
    });
  });
}

}  // namespace aotc::kernels::cuda
