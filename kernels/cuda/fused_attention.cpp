#include "kernels/cuda/fused_attention.h"

#include "loader/format/abi_cuda.h"
#include "lowering/cuda/plain_attention.h"

namespace aotc::kernels::cuda {

std::optional<Record> attentionRecord(Emitter& emitter, const Kernel& kernel) {
  using Attention = aotc_abi_attention;
  using Axes = lowering::AttentionKernel;
  const std::optional<lowering::PlainAttention> plain = lowering::plainAttentionOf(kernel);
  if (!plain) return {};
  Record record(std::vector<Val>(sizeof(Attention) / sizeof(int64_t)));
  const auto fill = [&](size_t offset, const Shape& numbers) {
    for (size_t i = 0; i < numbers.size(); ++i) record(offset, i) = emitter.index(numbers[i]);
  };
  const auto describe = [&](size_t address, size_t strides, const auto& operand) {
    const Expr& first = operand.first;
    record(address) =
        emitter.operand(first->source, first.dtype()) + emitter.index(first->indices[0]);
    fill(strides, operand.strides);
  };
  const Shape& extents = kernel.extents;
  fill(offsetof(Attention, dtype),
       {static_cast<int64_t>(plain->query.first.dtype()), plain->isCausal ? 1 : 0});
  Code& code = emitter.code();
  record(offsetof(Attention, scale)) =
      code.cast(code.bitcast(emitter.value(plain->scale), DType::U32), DType::I64);
  fill(offsetof(Attention, has_fixed_sizes), {kernel.symbols.empty() ? 1 : 0});
  fill(offsetof(Attention, batch),
       {extents[Axes::kBatch], extents[Axes::kHead], floorDiv(extents[Axes::kHead], plain->group),
        extents[Axes::kQuery], extents[Axes::kKey], extents[Axes::kDepth],
        extents[Axes::kValueDepth]});
  describe(offsetof(Attention, result), offsetof(Attention, result_strides), plain->result);
  describe(offsetof(Attention, query), offsetof(Attention, query_strides), plain->query);
  describe(offsetof(Attention, key), offsetof(Attention, key_strides), plain->key);
  describe(offsetof(Attention, value), offsetof(Attention, value_strides), plain->value);
  return record;
}

}  // namespace aotc::kernels::cuda
