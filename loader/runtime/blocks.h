// The load option `blocks`, of which the first size of some state tensors is a multiple.
#pragma once

#include <cstdint>

#include "loader/format/metadata.h"

namespace aotc::loader {

/// `wanted`, or for 0 the build's default, which is 0 if it has no blocks. Throws Error unless the
/// build can have so many.
int64_t chooseBlocks(const Metadata& build, int64_t wanted);

}  // namespace aotc::loader
