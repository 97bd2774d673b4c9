// Loops that run when the model does. A body passes values on by writing to tensors made before the
// loop; the tensors that it makes itself are gone after it.
#pragma once

#include <functional>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Runs `body` for as long as `holds` gives 1. Each is given the number of iterations so far.
void repeatWhile(Builder& builder, const std::function<Sym(const Sym&)>& holds,
                 const std::function<void(const Sym&)>& body);
void repeat(Builder& builder, const Sym& count, const std::function<void(const Sym&)>& body);

/// A symbol for `value`, of which no more is known than this. Kernels then need not repeat a long
/// formula.
Sym symbolFor(Builder& builder, const Sym& value, ir::Interval range, int64_t hint);

/// 1 if the one element of `x` is not zero, and otherwise 0.
Sym truthOf(const Tensor& x);

}  // namespace aotc::lowering
