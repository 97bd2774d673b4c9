// The IR's vocabulary, which the lowering uses on nearly every line.
#pragma once

#include "ir/graph.h"
#include "ir/scalar.h"
#include "support/compiler_error.h"

namespace aotc::lowering {

namespace prim = ir::prim;

using ir::Arg;
using ir::Block;
using ir::DType;
using ir::Expr;
using ir::Graph;
using ir::Index;
using ir::Node;
using ir::Op;
using ir::Shape;
using ir::Sym;
using ir::Value;

}  // namespace aotc::lowering
