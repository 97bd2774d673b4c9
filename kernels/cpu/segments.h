// Index-set splitting: cutting a row where its indices change from one linear formula to another.
#pragma once

#include <vector>

#include "kernels/names.h"
#include "kernels/target.h"

namespace aotc::kernels {

struct Segment {
  /// They depend on sizes alone. At other sizes than the example's, a segment may be empty.
  Sym begin;
  Sym end;
  /// What the loop is within it.
  lowering::LoopKernel loop;
  /// Whether its loads have become linear in the column. The others are short, at the example's
  /// sizes.
  bool isLinear = false;
};

/// For a loop that gathers or masks only because it clamps, mirrors, wraps or tests `column`, as
/// padding and rolling do. The segments cover the row in order. Gives none for any other loop.
std::vector<Segment> linearSegments(const lowering::LoopKernel& loop, const Sym& column,
                                    const Target& target);

}  // namespace aotc::kernels
