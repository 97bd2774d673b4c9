// The keys of a sort, in the forms that its kernels and its rewrites need.
#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

/// An i32 or an i64 that ascends in the order of the sort, and is the same for equal keys.
Expr orderedKey(const Expr& key, bool descending);

/// The key at `position` in a row. Past the end, it is one that follows all the others.
Expr paddedKey(const prim::Argsort& sort, const Index& row, const Sym& position);

/// One i64 that ascends by an ordered i32 key, and then by a position, which is its low half.
Expr packedKey(const Expr& ordered, const Expr& position);
Expr positionIn(const Expr& packed);

}  // namespace aotc::lowering
