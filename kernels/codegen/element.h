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

/// How many of the loads in `x` move with `variable`, but not to the next element.
inline int64_t countGathers(const Expr& x, const Sym& variable) {
  return std::ranges::count_if(findAll(x, Op::Load), [&](const Expr& load) {
    return load.uses(variable) && !isDense(load, variable);
  });
}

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
