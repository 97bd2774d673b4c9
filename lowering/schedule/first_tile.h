#pragma once

#include <algorithm>

#include "lowering/schedule/kernel.h"

namespace aotc::lowering {

/// A size within the stages, as it is for the first tile. No other tile is larger.
inline Sym atFirstTile(const StagedKernel& staged, const Sym& size) {
  return size.rewrite([&](const ir::Atom& atom) {
    const auto isIt = [&](const Sym& position) { return position.atom()->hash == atom.hash; };
    return std::ranges::any_of(staged.position, isIt) ? std::optional<Sym>(0) : std::nullopt;
  });
}

}  // namespace aotc::lowering
