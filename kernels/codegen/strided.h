// Elements that lie in reverse, or one apart as the parts of complex numbers do, need no gather.
// They are picked out of the one or two vectors that span them.
#pragma once

#include <optional>

#include "kernels/codegen/emitter.h"

namespace aotc::kernels {

/// The load's lanes, if they lie so and the target gains by it.
std::optional<Val> loadByShuffle(Emitter& emitter, const Expr& load);

/// How many of the loads in `x` would still be gathers, with `variable` across the lanes.
int64_t countFarLoads(const Expr& x, const Sym& variable);

}  // namespace aotc::kernels
