#include "kernels/codegen/thread_model.h"

#include "kernels/codegen/code.h"
#include "loader/format/abi.h"

namespace aotc::kernels {
namespace {

void reportToHost(const Val& call, const Val& site, const Val& first, const Val& second) {
  Code& code = *call.code;
  const Val host = code.pointerAt(call, offsetof(aotc_abi_call, host));
  code.call(code.pointerAt(host, offsetof(aotc_abi_host, fail)), {call, site, first, second});
}

}  // namespace

constexpr ThreadModel kHostThreads = {.hasVectorUnit = true,
                                      .narrowsIndices = false,
                                      .alignsLanes = false,
                                      .stopsAtFailure = true,
                                      .reportFailure = reportToHost,
                                      .hasFailed = nullptr};

}  // namespace aotc::kernels
