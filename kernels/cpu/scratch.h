#pragma once

#include <cstddef>

#include "kernels/codegen/emitter.h"
#include "loader/format/abi.h"

namespace aotc::kernels {

/// The thread's scratch memory, for a kernel that `needsScratch`. Leaves the task if there is none.
inline Val threadScratch(Emitter& emitter, const Val& bytes) {
  Code& code = emitter.code();
  const Val host = code.pointerAt(emitter.call(), offsetof(aotc_abi_call, host));
  const Val scratch = code.call(code.pointerAt(host, offsetof(aotc_abi_host, thread_scratch)),
                                {emitter.call(), bytes}, true);
  code.rarely(code.isNull(scratch), [&] { code.leave(); });
  return scratch;
}

}  // namespace aotc::kernels
