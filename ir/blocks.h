// The load option `blocks`, of which the first size of a state tensor may be a multiple.
#pragma once

#include <cstdint>

#include "ir/sym.h"

namespace aotc::ir {

inline Sym blocksSymbol() { return Sym::symbol("blocks", {1, INT32_MAX}, 64); }

/// The multiple of it that `size` is, or 0.
inline int64_t multipleOfBlocks(const Sym& size) {
  const int64_t multiple = size.terms().size() == 1 ? size.terms()[0].coefficient : 0;
  return multiple > 0 && size == blocksSymbol() * multiple ? multiple : 0;
}

}  // namespace aotc::ir
