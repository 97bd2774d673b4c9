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
  /// Of a 32-bit word of them, or null.
  const char* word;
};

Spelling spellingOf(int64_t dtype) {
  switch (dtype) {
    case AOTC__FORMAT__DTYPE__FLOAT16:
      return {2, "f32", "cvt.f32.f16 %y, %x;", "cvt.rn.f16.f32 %x, %y;", "f16x2"};
    case AOTC__FORMAT__DTYPE__BFLOAT16:
      return {2, "f32", "cvt.u32.u16 %w, %x; shl.b32 %y, %w, 16;", "cvt.rn.bf16.f32 %x, %y;",
              "bf16x2"};
    case AOTC__FORMAT__DTYPE__FLOAT32:
      return {4, "f32", "mov.b32 %y, %x;", "mov.b32 %x, %y;", "f32"};
    default: return {8, "f64", "mov.b64 %y, %x;", "mov.b64 %x, %y;"};
  }
}

/// ReLU alone, of 16 bytes in each thread.
std::string reluKernel(const char* word) {
  std::string steps;
  for (int i = 0; i < 4; ++i) steps += concat("max.NaN.", word, " %v", i, ", %v", i, ", %w;\n");
  return concat(R"(.visible .entry rectify(.param .u64 result, .param .u32 count) {
.reg .pred %p; .reg .b32 %i, %t, %w, %v<4>; .reg .b64 %a, %b;
mov.u32 %i, %ctaid.x; mov.u32 %w, %ntid.x; mov.u32 %t, %tid.x; mad.lo.u32 %i, %i, %w, %t;
ld.param.u32 %w, [count]; setp.ge.u32 %p, %i, %w; @%p bra done;
ld.param.u64 %a, [result]; mul.wide.u32 %b, %i, 16; add.u64 %a, %a, %b;
ld.global.v4.b32 {%v0, %v1, %v2, %v3}, [%a]; mov.b32 %w, 0;
)",
                steps, "st.global.v4.b32 [%a], {%v0, %v1, %v2, %v3};\ndone:\nret;\n}\n");
}

std::string epilogueKernel(const Spelling& spelling) {
  const auto [bytes, sum, widen, narrow, word] = spelling;
  const int bits = 8 * bytes;
  const int sumBits = std::max(bits, 32);
  // Leaves the element's address in `%a`.
  const auto add = [&](const char* tensor, const char* index) {
    return concat("ld.param.u64 %a, [", tensor, "]; setp.eq.u64 %p, %a, 0; @%p bra no_", tensor,
                  ";\nmul.wide.u32 %b, ", index, ", ", bytes, "; add.u64 %a, %a, %b;\n",
                  "ld.global.b", bits, " %x, [%a]; ", widen, " add.", sum, " %s, %s, %y;\nno_",
                  tensor, ":\n");
  };
  return concat(
      R"(.visible .entry epilogue(.param .u64 result, .param .u64 bias, .param .u64 addend,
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
      " %p, %s, %z, %p;\nselp.b", sumBits, " %y, %z, %s, %p; ", narrow, " st.global.b", bits,
      " [%a], %x;\ndone:\nret;\n}\n");
}

}  // namespace

std::string Epilogue::ptxFor(int64_t dtype) {
  const Spelling spelling = spellingOf(dtype);
  return concat(".version 7.0\n.target sm_80\n.address_size 64\n", epilogueKernel(spelling),
                spelling.word != nullptr ? reluKernel(spelling.word) : "");
}

Epilogue::Epilogue(const Device& device, int64_t dtype) : device_(device) {
  const Spelling spelling = spellingOf(dtype);
  void* module = nullptr;
  if (const int result = device.cuModuleLoadData(&module, ptxFor(dtype).c_str());
      result != kSuccess) {
    throw LibraryError(result == kErrorOutOfMemory ? LibraryError::NoMemory : LibraryError::Refusal,
                       concat("the driver cannot compile its epilogue: ", device.explain(result)));
  }
  module_ = device.own(module, device.cuModuleUnload);
  device.check(device.cuModuleGetFunction(&function_, module, "epilogue"), "load an epilogue");
  if (spelling.word == nullptr) return;
  device.check(device.cuModuleGetFunction(&relu_, module, "rectify"), "load an epilogue");
  lanes_ = 16 / spelling.bytes;
}

void Epilogue::run(const Operands& operands, int64_t rows, int64_t columns, bool relu,
                   void* stream) const {
  Operands addresses = operands;
  auto count = static_cast<uint32_t>(rows * columns);
  auto width = static_cast<uint32_t>(columns);
  uint32_t flag = relu ? 1 : 0;
  const auto launch = [&](void* function, auto*... values) {
    std::array parameters = {static_cast<void*>(values)...};
    device_.check(device_.cuLaunchKernel(function, (count - 1) / kThreads + 1, 1, 1, kThreads, 1, 1,
                                         0, stream, parameters.data(), nullptr),
                  "launch an epilogue");
  };
  const bool isReluAlone = relu && operands.bias == nullptr && operands.addend == nullptr;
  if (isReluAlone && relu_ != nullptr && count % lanes_ == 0) {
    count /= lanes_;
    return launch(relu_, &addresses.result, &count);
  }
  launch(function_, &addresses.result, &addresses.bias, &addresses.addend, &count, &width, &flag);
}

}  // namespace aotc::loader::cuda
