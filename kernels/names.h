// The vocabulary of the stages before, which the back end uses on nearly every line.
#pragma once

#include "ir/scalar.h"
#include "lowering/schedule/schedule.h"
#include "support/compiler_error.h"

namespace aotc::kernels {

namespace prim = ir::prim;

using ir::DType;
using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Shape;
using ir::Sym;
using lowering::Kernel;
using lowering::Schedule;

}  // namespace aotc::kernels
