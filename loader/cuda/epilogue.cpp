#include "loader/cuda/epilogue.h"

#include <algorithm>
#include <array>

#include "loader/format/artifact.pb-c.h"

namespace aotc::loader::cuda {
namespace {

constexpr unsigned kThreads = 256;

/// How PTX spells the steps for a dtype. An element is `%x` in memory, and `%y` in the sum.
struct Spelling {
  int bytes;
  const char* sum;
  const char* widen;
  const char* narrow;
};

Spelling spellingOf(int64_t dtype) {
  switch (dtype) {
    case AOTC__FORMAT__DTYPE__FLOAT16:
      return {2, "f32", "cvt.f32.f16 %y, %x;", "cvt.rn.f16.f32 %x, %y;"};
    case AOTC__FORMAT__DTYPE__BFLOAT16:
      return {2, "f32", "cvt.u32.u16 %w, %x; shl.b32 %y, %w, 16;", "cvt.rn.bf16.f32 %x, %y;"};
    case AOTC__FORMAT__DTYPE__FLOAT32: return {4, "f32", "mov.b32 %y, %x;", "mov.b32 %x, %y;"};
    default: return {8, "f64", "mov.b64 %y, %x;", "mov.b64 %x, %y;"};
  }
}

std::string ptxFor(int64_t dtype) {
  const auto [bytes, sum, widen, narrow] = spellingOf(dtype);
  const int bits = 8 * bytes;
  const int sumBits = std::max(bits, 32);
  // Leaves the element's address in `%a`.
  const auto add = [&](const char* tensor, const char* index) {
    return concat("ld.param.u64 %a, [", tensor, "]; setp.eq.u64 %p, %a, 0; @%p bra no_", tensor,
                  ";\nmul.wide.u32 %b, ", index, ", ", bytes, "; add.u64 %a, %a, %b;\n",
                  "ld.global.b", bits, " %x, [%a]; ", widen, " add.", sum, " %s, %s, %y;\nno_",
                  tensor, ":\n");
  };
  return concat(R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry epilogue(.param .u64 result, .param .u64 bias, .param .u64 addend,
                         .param .u32 count, .param .u32 columns, .param .u32 relu) {
.reg .pred %p; .reg .b32 %i, %c, %w; .reg .b64 %a, %b;
)",
                ".reg .b", bits, " %x; .reg .b", sumBits, " %y, %s, %z;\n", R"(
mov.u32 %i, %ctaid.x; mov.u32 %w, %ntid.x; mov.u32 %c, %tid.x; mad.lo.u32 %i, %i, %w, %c;
ld.param.u32 %w, [count]; setp.ge.u32 %p, %i, %w; @%p bra done;
ld.param.u32 %w, [columns]; rem.u32 %c, %i, %w;
)",
                "mov.b", sumBits, " %z, 0; mov.b", sumBits, " %s, 0;\n", add("bias", "%c"),
                add("addend", "%i"), add("result", "%i"),
                "ld.param.u32 %w, [relu]; setp.ne.u32 %p, %w, 0; setp.lt.and.", sum,
                " %p, %s, %z, %p;\nselp.b", sumBits, " %y, %z, %s, %p; ", narrow, " st.global.b",
                bits, " [%a], %x;\ndone:\nret;\n}\n");
}

}  // namespace

Epilogue::Epilogue(const Device& device, int64_t dtype) : device_(device) {
  void* module = nullptr;
  if (const int result = device.cuModuleLoadData(&module, ptxFor(dtype).c_str());
      result != kSuccess) {
    throw LibraryError(result == kErrorOutOfMemory ? LibraryError::NoMemory : LibraryError::Refusal,
                       concat("the driver cannot compile its epilogue: ", device.explain(result)));
  }
  module_ = device.own(module, device.cuModuleUnload);
  device.check(device.cuModuleGetFunction(&function_, module, "epilogue"), "load an epilogue");
}

void Epilogue::run(const Operands& operands, int64_t rows, int64_t columns, bool relu,
                   void* stream) const {
  Operands addresses = operands;
  auto count = static_cast<uint32_t>(rows * columns);
  auto width = static_cast<uint32_t>(columns);
  uint32_t flag = relu ? 1 : 0;
  std::array<void*, 6> parameters = {static_cast<void*>(&addresses.result),
                                     static_cast<void*>(&addresses.bias),
                                     static_cast<void*>(&addresses.addend),
                                     &count,
                                     &width,
                                     &flag};
  device_.check(device_.cuLaunchKernel(function_, (count - 1) / kThreads + 1, 1, 1, kThreads, 1, 1,
                                       0, stream, parameters.data(), nullptr),
                "launch an epilogue");
}

}  // namespace aotc::loader::cuda
