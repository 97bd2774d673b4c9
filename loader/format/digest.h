// Checksums. They notice accidents; they do not stop a forger.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "loader/names.h"

namespace aotc::loader {

using Digest = std::array<uint8_t, 16>;

/// XXH3-128 of the XXH3-128 hashes of each MiB, which are taken in parallel. It depends on the
/// bytes alone, not on how they are cut into pieces. `passing` are parts of a mapped file that are
/// resident only while they are hashed.
Digest digestOf(const Pieces& pieces, ThreadPool& pool, const Pieces& passing = {});

std::string toHex(const Digest& digest);

}  // namespace aotc::loader
