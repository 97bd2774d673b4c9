#include "kernels/cuda/target.h"

#include "kernels/codegen/code.h"
#include "loader/format/abi_cuda.h"

namespace aotc::kernels::cuda {
namespace {

static_assert(offsetof(aotc_abi_cuda_failure, failed) == 0);
static_assert(offsetof(aotc_abi_cuda_failure, second) == 3 * sizeof(int64_t));

void reportFirst(const Val& call, const Val& site, const Val& first, const Val& second) {
  Code& code = *call.code;
  const Val words = call.as(DType::I64);
  const Val before = code.instruction("atom.global.exch.b64 $0, [$1], 1;", {DType::I64},
                                      {code.globalAddress(words)})[0];
  code.when(eq(before, 0), [&] {
    for (int i = 0; const Val& word : {site, first, second}) code.store(words + ++i, word);
  });
}

Val hasFailed(const Val& call) {
  Code& code = *call.code;
  const Val failed = code.instruction("ld.volatile.global.u64 $0, [$1];", {DType::I64},
                                      {code.globalAddress(call)})[0];
  return ~eq(failed, 0);
}

constexpr ThreadModel kGpuThreads = {.hasVectorUnit = false,
                                     .narrowsIndices = true,
                                     .alignsLanes = true,
                                     .stopsAtFailure = false,
                                     .reportFailure = reportFirst,
                                     .hasFailed = hasFailed};

constexpr Target kPtx = {.name = "ptx",
                         .family = loader::Family::Nvptx,
                         .features = 0,
                         .triple = "nvptx64-nvidia-cuda",
                         .cpu = "sm_80",
                         .tuning = "sm_80",
                         .vectorBytes = 16,
                         .vectorRegisters = 64,
                         .fusesMultiplyAdd = true,
                         .convertsHalf = true,
                         .roundsToBFloat16 = true,
                         .threads = &kGpuThreads};

}  // namespace

const Target& ptxTarget() { return kPtx; }

}  // namespace aotc::kernels::cuda
