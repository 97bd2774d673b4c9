// What the launcher of an attention kernel first offers to cuDNN.
#pragma once

#include "kernels/codegen/emitter.h"
#include "kernels/cuda/record.h"

namespace aotc::kernels::cuda {

/// Emits, on the host, an `aotc_abi_attention`. None unless the kernel is a plain attention.
std::optional<Record> attentionRecord(Emitter& emitter, const Kernel& kernel);

}  // namespace aotc::kernels::cuda
