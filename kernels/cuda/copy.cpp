#include "kernels/cuda/record.h"
#include "loader/format/abi_cuda.h"

namespace aotc::kernels::cuda {

DeviceKernel copyKernel() {
  using Copy = aotc_abi_cuda_copy;
  constexpr int kThreads = 256;
  const auto body = [](Code& code, const std::vector<Val>& parameters) {
    const Record copy(parameters);
    Val count = code.integer(1);
    for (size_t d = 0; d < AOTC_ABI_COPY_RANK; ++d) count = count * copy(offsetof(Copy, shape), d);
    const Val first = blockIndex(code) * kThreads + code.cast(threadIndex(code), DType::I64);
    code.loop(first, count, blockCount(code) * kThreads, [&](Val rest) {
      Val to = code.integer(0);
      Val from = to;
      for (size_t d = AOTC_ABI_COPY_RANK; d-- > 0;) {
        const Val& extent = copy(offsetof(Copy, shape), d);
        const Val quotient = d == 0 ? code.integer(0) : rest / extent;
        to = to + (rest - quotient * extent) * copy(offsetof(Copy, to_strides), d);
        from = from + (rest - quotient * extent) * copy(offsetof(Copy, from_strides), d);
        rest = quotient;
      }
      for (const DType dtype : {DType::U8, DType::U16, DType::U32, DType::U64}) {
        code.when(eq(copy(offsetof(Copy, element_bytes)), byteSize(dtype)), [&] {
          code.store(copy(offsetof(Copy, to)).as(dtype) + to,
                     code.load(copy(offsetof(Copy, from)).as(dtype) + from));
        });
      }
    });
  };
  return {{.name = "copy",
           .parameters = parametersOf(sizeof(Copy), {offsetof(Copy, to), offsetof(Copy, from)}),
           .threads = kThreads},
          body};
}

}  // namespace aotc::kernels::cuda
