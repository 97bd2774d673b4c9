// The words that `aotc_abi_host::call_operator` takes and gives back.
#pragma once

#include <functional>
#include <vector>

#include "kernels/codegen/emitter.h"

namespace aotc::kernels {

/// As many as the longest of the schedule's calls has.
int64_t mostForeignWords(const Schedule& schedule);

/// Fills in `words`, has `invoke` make the call, and binds the symbols that it gives values to.
/// `pointerTo` gives a buffer's address. Returns the addresses of `step.results`.
std::vector<Val> emitForeignCall(Emitter& emitter, const lowering::ForeignCall& step,
                                 const Val& words, const std::function<Val(int)>& pointerTo,
                                 const std::function<void()>& invoke);

}  // namespace aotc::kernels
