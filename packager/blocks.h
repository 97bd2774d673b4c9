// State whose first size is a multiple of the load option `blocks`.
#pragma once

#include <cstdint>

#include "loader/format/artifact.pb.h"
#include "packager/shard.h"

namespace aotc::packager {

/// Records the default that the archives give, if the build's state has blocks. It shapes no code.
void describeBlocks(const Shard& shard, format::Metadata& build);

/// Gives its state the shapes that it has with so many.
void resizeState(format::Metadata& build, int64_t blocks);

}  // namespace aotc::packager
