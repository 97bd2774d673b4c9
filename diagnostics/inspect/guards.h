// Shortens a list of guards for people to read. Export records one for each layer that a size
// passes through, and all that most of them say is that the size has a minimum.
#pragma once

#include <span>
#include <vector>

#include "ir/sym.h"

namespace aotc::diagnostics::inspect {

/// Together they refuse exactly what the conditions did.
struct FewerGuards {
  /// Such as "s0 >= 33", for the symbols whose least values are refused.
  std::vector<ir::Sym> minimums;
  /// The positions of the conditions that are not proven to follow from those and the ranges.
  std::vector<size_t> kept;
};

/// Throws UserError if the arithmetic overflows.
FewerGuards shortenGuards(std::span<const ir::Sym> conditions, std::span<const ir::Sym> symbols);

}  // namespace aotc::diagnostics::inspect
