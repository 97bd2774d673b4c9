#include "kernels/cuda/ptx.h"

#include <numbers>

namespace aotc::kernels::cuda {
namespace {

Val readRegister(Code& code, std::string_view name) {
  return code.instruction(fmt::format("mov.u32 $0, %{};", name), {DType::U32}, {}, true)[0];
}

DType unsignedOf(int bytes) {
  if (bytes == 2) return DType::U16;
  return bytes == 4 ? DType::U32 : DType::U64;
}

/// `text` shuffles 32 bits.
Val shuffle(const Val& x, const std::string& text) {
  Code& code = *x.code;
  const auto word = [&](const Val& bits) {
    return code.instruction(text, {DType::U32}, {bits})[0];
  };
  if (byteSize(x.dtype) < 4) return code.cast(word(code.cast(x, DType::U32)), x.dtype);
  if (byteSize(x.dtype) == 4) return code.bitcast(word(code.bitcast(x, DType::U32)), x.dtype);
  const Val bits = code.bitcast(x, DType::U64);
  const Val width = code.integer(32, DType::U64);
  const auto half = [&](const Val& part) {
    return code.cast(word(code.cast(part, DType::U32)), DType::U64);
  };
  const Val low = half(bits);
  const Val high = half(code.apply(Op::Shr, {bits, width}));
  return code.bitcast(code.apply(Op::Shl, {high, width}) | low, x.dtype);
}

}  // namespace

Val threadIndex(Code& code) {
  // The mask tells LLVM that the number is small.
  return code.cast(readRegister(code, "tid.x"), DType::I32) & code.integer(1023, DType::I32);
}

Val blockIndex(Code& code) { return code.cast(readRegister(code, "ctaid.x"), DType::I64); }
Val blockCount(Code& code) { return code.cast(readRegister(code, "nctaid.x"), DType::I64); }

void barrier(Code& code) { code.instruction("bar.sync 0;", {}, {}); }

Val exchange(const Val& x, int bits) {
  return shuffle(x, fmt::format("shfl.sync.bfly.b32 $0, $1, {}, 31, -1;", bits));
}

Val fromBelow(const Val& x, int distance) {
  return shuffle(x, fmt::format("shfl.sync.up.b32 $0, $1, {}, 0, -1;", distance));
}

Val fromLast(const Val& x) { return shuffle(x, "shfl.sync.idx.b32 $0, $1, 31, 31, -1;"); }

Val scanWarp(Val x, const std::function<Val(const Val&, const Val&)>& combine, int count) {
  const Val lane = threadIndex(*x.code) % kWarp;
  for (int distance = 1; distance < count; distance *= 2)
    x = select(distance <= lane, combine(fromBelow(x, distance), x), x);
  return x;
}

Val acrossWarp(Val x, const std::function<Val(const Val&, const Val&)>& combine) {
  for (int bit = 1; bit < kWarp; bit *= 2) x = combine(x, exchange(x, bit));
  return x;
}

Val arrivesLast(const Val& counter, const Val& count) {
  Code& code = *counter.code;
  const Val last = code.cast(count - 1, DType::U32);
  const Val earlier = code.sharedArray(DType::U32, 1);
  code.instruction("fence.acq_rel.gpu;", {}, {});
  barrier(code);
  code.when(eq(threadIndex(code), 0), [&] {
    code.store(earlier, code.instruction("atom.acq_rel.gpu.global.inc.u32 $0, [$1], $2;",
                                         {DType::U32}, {code.globalAddress(counter), last})[0]);
  });
  barrier(code);
  return eq(code.load(earlier), last);
}

Val loadPublished(const Val& pointer) {
  Code& code = *pointer.code;
  return code.instruction("ld.global.cg.f32 $0, [$1];", {DType::F32},
                          {code.globalAddress(pointer)})[0];
}

void updateAtomically(const Val& pointer, const std::function<Val(const Val&)>& change) {
  Code& code = *pointer.code;
  const DType bits = unsignedOf(byteSize(pointer.dtype));
  const std::string text = fmt::format("atom.global.cas.b{} $0, [$1], $2, $3;", 8 * byteSize(bits));
  // A wrong guess costs one more round, and brings the right value.
  Var guess(code.integer(0, bits));
  code.loopWhile(
      [&] {
        const Val old = guess.get();
        const Val wanted = code.bitcast(change(code.bitcast(old, pointer.dtype)), bits);
        guess.set(code.instruction(text, {bits}, {code.globalAddress(pointer), old, wanted})[0]);
        return ~eq(guess.get(), old);
      },
      [] {});
}

void addAtomically(const Val& pointer, const Val& x) {
  const std::string text = fmt::format("red.global.add.{}{} [$0], $1;",
                                       isFloat(x.dtype) ? 'f' : 'u', 8 * byteSize(x.dtype));
  x.code->instruction(text, {}, {x.code->globalAddress(pointer), x});
}

Val quickExp(const Val& x, double scale) {
  const Val power = x * x.code->real(scale * std::numbers::log2e);
  return x.code->instruction("ex2.approx.ftz.f32 $0, $1;", {DType::F32}, {power}, true)[0];
}

Val quickMax(const Val& a, const Val& b) {
  return a.code->instruction("max.f32 $0, $1, $2;", {DType::F32}, {a, b}, true)[0];
}

void startCopy(const Val& shared, const Val& global, const Val& isWanted) {
  Code& code = *shared.code;
  code.instruction("cp.async.cg.shared.global [$0], [$1], 16, $2;", {},
                   {code.sharedAddress(shared), code.globalAddress(global),
                    code.cast(isWanted, DType::U32) * 16});
}

void finishCopies(Code& code) { code.instruction("cp.async.wait_all;", {}, {}); }

Val packHalves(const Val& first, const Val& second, DType dtype) {
  const std::string text = fmt::format("cvt.rn.{}x2.f32 $0, $2, $1;", name(dtype));
  return first.code->instruction(text, {DType::U32}, {first, second}, true)[0];
}

Fragment loadFragment(const Val& corner, int64_t pitch, bool transposes) {
  Code& code = *corner.code;
  // Each eight lanes give the addresses of one block's rows.
  const Val lane = threadIndex(code) % kWarp;
  const Val row = corner + (lane % 16 * pitch + lane / 16 * 8);
  const std::vector<Val> blocks = code.instruction(
      fmt::format("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{$0, $1, $2, $3}}, [$4];",
                  transposes ? ".trans" : ""),
      std::vector(4, DType::U32), {code.sharedAddress(row)});
  return {blocks[0], blocks[1], blocks[2], blocks[3]};
}

Sums multiplyAdd(const Fragment& a, const Val& left, const Val& right, const Sums& sums,
                 DType dtype) {
  const std::vector<Val> result = left.code->instruction(
      fmt::format("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 "
                  "{{$0, $1, $2, $3}}, {{$4, $5, $6, $7}}, {{$8, $9}}, {{$10, $11, $12, $13}};",
                  name(dtype)),
      std::vector(4, DType::F32),
      {a[0], a[1], a[2], a[3], left, right, sums[0], sums[1], sums[2], sums[3]});
  return {result[0], result[1], result[2], result[3]};
}

}  // namespace aotc::kernels::cuda
