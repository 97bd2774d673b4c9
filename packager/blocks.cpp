#include "packager/blocks.h"

#include <algorithm>

#include "loader/format/metadata.h"
#include "support/compiler_error.h"

namespace aotc::packager {

void describeBlocks(const Shard& shard, format::Metadata& build) {
  const auto mostRows = std::ranges::max_element(build.state(), {}, &format::State::rows_per_block);
  if (mostRows == build.state().end() || mostRows->rows_per_block() == 0) return;
  for (const Source& source : shard.sources) {
    const exporter::Program& program = source.archive->program;
    build.set_blocks(std::max(build.blocks(), program.blocks));
    build.set_example_blocks(std::max(build.example_blocks(), program.exampleBlocks));
  }
  if (const int64_t most = INT32_MAX / mostRows->rows_per_block(); build.blocks() > most)
    throw UserError("the cache can have at most {} blocks, not {}", most, build.blocks());
  resizeState(build, build.blocks());
  build.add_required_features(std::string(loader::kBlocksFeature));
}

void resizeState(format::Metadata& build, int64_t blocks) {
  for (format::State& state : *build.mutable_state()) {
    if (state.rows_per_block() == 0 || state.shape().empty()) continue;
    int64_t rows = 0;
    if (__builtin_mul_overflow(state.rows_per_block(), blocks, &rows))
      throw UserError("the state '{}' cannot have {} blocks", state.name(), blocks);
    state.set_shape(0, rows);
  }
}

}  // namespace aotc::packager
