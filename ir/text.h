// The IR as text. The form is unstable: it is for dumps and tests.
//
//   symbol s0 min 0 max 64 hint 3              # Each of the three is optional.
//   parameter %w: f32[16] strides[1] as "fc.weight"
//   buffer %calls: i64[]
//   argument %x: f32[s0, 16]
//
//   %y: f32[s0, 16] order[1, 0] = aten.mul.Tensor(self=%x, other=%w)
//   %z: f32[s0] = prim.compute(body={
//     t0 = exp(%y[i0, k0])
//     reduce<add>(k0 < 16: mul(t0, t0))
//   })
//   %n: i64[] = prim.compute(body={add(%calls[], i64(1))})
//   update %calls = %n
//   return %z
//
// An expression stands in braces. Its temporaries take a line each, and may mention variables that
// are bound where they are used. i0, i1, ... range over the node's first result, unless the
// argument starts with other extents, as in `for(i0 < 4, i1 < s0) {...}`. Besides
// `name(op)(operands...)`:
//
//   f32(0.5)  true  index(2*i0 + 1)  index<bool>(nonneg(i0 - 1))  acc<f32>  cast<f16>(x)
//   let(k0 < 100 = position: value)  check(holds, value, first, second, "message")
//
// Other arguments are `none`, numbers, sizes, dtypes, strings, tensors, `[lists]`,
// `(name=records)`, `bool(size)`, `float(size)` and `block(parameters) { nodes return results }`. A
// primitive leaves out the fields that have their defaults. `binds[u0]` may follow a node.
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace aotc::ir {

/// Prints all that `parse` needs to rebuild the graph, with locations as comments.
std::string print(const Graph& graph);
/// These print a part on its own. Tensors appear as %0, %1, ... by id.
std::string print(const Expr& expr);
std::string print(const Arg& arg);

/// Throws UserError, with the line and column, if the text is malformed.
Graph parse(std::string_view text);
/// Likewise, for what `Sym::str` gives. Artifacts hold such text, so this much of the form is
/// stable.
Sym parseSize(std::string_view text, std::span<const Sym> symbols);

}  // namespace aotc::ir
