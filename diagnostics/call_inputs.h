// The inputs of `verify`, `bench` and `profile`: read from files, or made up.
#pragma once

#include <memory>
#include <vector>

#include "diagnostics/options.h"
#include "loader/runtime/model.h"

namespace aotc::diagnostics {

struct CallInput {
  /// Dense, in the order that the model takes.
  std::unique_ptr<aotc_buffer> buffer;
  bool isMadeUp = false;
};

/// One for each of the entry's ports. Made-up integers are ones, which suit masks, lengths and
/// nearly all indices. Throws if a file or a size does not suit the model.
std::vector<CallInput> gatherInputs(const CallOptions& options, const loader::Model& model,
                                    const loader::Entry& entry);

/// Makes the made-up integers zeros, which suit offsets and any index, but for those named as
/// masks. False if there are none to change.
bool tryZeros(std::vector<CallInput>& inputs, const loader::Entry& entry);

}  // namespace aotc::diagnostics
