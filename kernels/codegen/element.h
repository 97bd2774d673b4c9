// What a loop does at one element, on any device.
#pragma once

#include <algorithm>

#include "kernels/codegen/emitter.h"
#include "lowering/prims.h"

namespace aotc::kernels {

/// Whether the load's elements along `variable` lie side by side.
inline bool isDense(const Expr& load, const Sym& variable) {
  return !variable.constant() && strideOf(load->indices[0], variable) == 1;
}

/// Whether `part`, which is within `root`, changes with `variable`: directly, or through a position
/// that is looked up.
bool movesWith(const Expr& root, const Expr& part, const Sym& variable);

/// How many of the loads in `x` move with `variable`, but not to the next element.
int64_t countGathers(const Expr& x, const Sym& variable);

/// Those of `variables` that the target's offset determines, since it has them as digits.
Index digitsOf(Expr target, const Index& variables);

/// Stores each of the loop's results.
inline void emitElement(Emitter& emitter, const lowering::LoopKernel& loop) {
  emitter.update(loop.target, [&](const std::function<Val()>& old) {
    if (contains(loop.value, Op::Accumulator)) {
      emitter.bind(accumulator(loop.target.dtype()), old());
    }
    for (const auto& [target, value] : loop.others) {
      emitter.store(target, emitter.value(withAccumulator(value, loop.value)));
    }
    return emitter.value(loop.value);
  });
}

}  // namespace aotc::kernels
