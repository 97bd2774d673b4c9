#include "loader/runtime/blocks.h"

#include <algorithm>

#include "loader/names.h"

namespace aotc::loader {
namespace {

/// A paged decoder without the feature "blocks" has the number that it was built with. Otherwise 0.
int64_t fixedBlocksOf(const Metadata& build) {
  const auto isStep = [](const schema::Entry* x) { return std::string_view(x->name) == "step"; };
  if (std::ranges::none_of(std::span(build->entries, build->n_entries), isStep)) return 0;
  for (const schema::State* state : std::span(build->state, build->n_state)) {
    if (std::string_view(state->name).ends_with("kv_cache.key_0") && state->n_shape != 0)
      return state->shape[0];
  }
  return 0;
}

}  // namespace

int64_t chooseBlocks(const Metadata& build, int64_t wanted) {
  if (wanted < 0) throw Error(Code::BadInput, "`blocks` must be positive, not ", wanted);
  int64_t rows = 0;
  for (const schema::State* state : std::span(build->state, build->n_state)) {
    if (state->rows_per_block == 0) continue;
    if (state->rows_per_block < 0 || state->n_shape == 0 || state->starts_as_zeros == 0 ||
        build->blocks < 1) {
      throw Error(Code::Corrupt, "the artifact's metadata misdescribes the state '", state->name,
                  "'");
    }
    rows = std::max(rows, state->rows_per_block);
  }
  if (rows != 0) {
    const int64_t blocks = wanted != 0 ? wanted : build->blocks;
    if (blocks <= INT32_MAX / rows) return blocks;
    throw Error(Code::BadInput, "`blocks` is ", blocks, ", but can be at most ", INT32_MAX / rows);
  }

  const int64_t fixed = fixedBlocksOf(build);
  if (wanted == 0 || wanted == fixed) return fixed;
  if (fixed == 0) {
    throw Error(Code::BadInput, "`blocks` is ", wanted, ", but the artifact has no paged cache");
  }
  throw Error(Code::Incompatible, "`blocks` is ", wanted, ", but the artifact's cache has a fixed ",
              fixed, "; bundle it again to choose their number when loading");
}

}  // namespace aotc::loader
