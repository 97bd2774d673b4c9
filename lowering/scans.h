// The forms of a scan's step that let threads share a row.
#pragma once

#include <optional>

#include "lowering/names.h"

namespace aotc::lowering {

/// `x` if the step combines the accumulator with `x` by an associative operator, and `x` does not
/// depend on the accumulator.
std::optional<Expr> associativeTerm(const Expr& step);

/// A step that takes `start` in place of the accumulator at every multiple of `length` along the
/// row. Its segments do not depend on each other.
struct Segments {
  int64_t length;
  /// An expression of the segment's first index.
  Expr start;
  /// What each element does with the accumulator.
  Expr step;

  /// `column` is the variable of the scan's axis.
  Expr wholeStep(const Sym& column) const;
  static std::optional<Segments> match(const Expr& wholeStep, const Sym& column);
};

}  // namespace aotc::lowering
