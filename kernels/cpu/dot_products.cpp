#include "kernels/cpu/dot_products.h"

namespace aotc::kernels::dot {
namespace {

using enum ir::DType;

Val as(const Val& x, DType dtype) { return x.code->bitcast(x, dtype); }

Val shifted(Op op, const Val& x, int count) {
  return x.code->apply(op, {x, x.code->integer(count, x.dtype)});
}

/// Left to itself, LLVM would add the products of several steps first, and spill sums meanwhile.
Val added(const Val& sums, const Val& products) { return sums.code->pinned(sums + products); }

/// An instruction that takes the sums first, and the words as vectors of `operands`.
DotProduct instruction(const std::string& name, DType operands) {
  return {[=](const Val& sums, const Val& first, const Val& second) {
    return sums.code->intrinsic(name, sums.dtype,
                                {sums, as(first, operands), as(second, operands)});
  }};
}

bool isX86(const Target& target) { return target.family == loader::Family::X86; }

/// Whichever of the names is for vectors like `x`: of 16, 32 or 64 bytes.
const char* byWidth(const Val& x, const std::array<const char*, 3>& names) {
  return names.at(x.lanes * byteSize(x.dtype) / 32);
}

/// Multiplies i16s whose products fit one, and adds neighbours up as i32s.
Val multiplyHalves(const Val& a, const Val& b) {
  if (!isX86(a.code->target()))
    return a.code->intrinsic("llvm.aarch64.neon.saddlp.v4i32.v8i16", I32, {a * b});
  return a.code->intrinsic(byWidth(a, {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd",
                                       "llvm.x86.avx512.pmaddw.d.512"}),
                           I32, {a, b});
}

/// The even bytes, and then the odd ones, as i16s.
Val unsignedHalves(const Val& words, int pass) {
  const Val halves = as(words, U16);
  return as(pass == 0 ? halves & words.code->integer(0xff, U16) : shifted(Op::Shr, halves, 8), I16);
}

Val signedHalves(const Val& words, int pass) {
  const Val halves = as(words, I16);
  return shifted(Op::Shr, pass == 0 ? shifted(Op::Shl, halves, 8) : halves, 8);
}

}  // namespace

DotProduct x86BFloat16(const TileForm& /*form*/, const Target& /*target*/) {
  return instruction("llvm.x86.avx512bf16.dpbf16ps.512", BF16);
}

DotProduct armBFloat16(const TileForm& /*form*/, const Target& /*target*/) {
  return instruction("llvm.aarch64.neon.bfdot.v4f32.v8bf16", BF16);
}

DotProduct widenedBFloat16(const TileForm& /*form*/, const Target& /*target*/) {
  // The odd one first, as in x86's instruction.
  const auto widened = [](const Val& words, int pass) {
    return as(
        pass == 0 ? words & words.code->integer(0xffff0000, U32) : shifted(Op::Shl, words, 16),
        F32);
  };
  return {[](const Val& sums, const Val& a, const Val& b) { return added(sums, a * b); }, 2,
          widened, widened};
}

DotProduct vnni(const TileForm& /*form*/, const Target& target) {
  return instruction(fmt::format("llvm.x86.avx512.vpdpbusd.{}", 8 * target.vectorBytes), I32);
}

DotProduct armMixed(const TileForm& /*form*/, const Target& /*target*/) {
  return instruction("llvm.aarch64.neon.usdot.v4i32.v16i8", I8);
}

DotProduct armSigned(const TileForm& form, const Target& /*target*/) {
  DotProduct product = instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", I8);
  // Codes are small enough to be taken for signed ones.
  if (form.packing.codeBits != 0) return product;
  product.first = [](const Val& words, int /*pass*/) {
    return words.code->apply(Op::Xor, {words, words.code->integer(0x80808080, U32)});
  };
  product.isBiased = true;
  return product;
}

DotProduct inPairs(const TileForm& form, const Target& target) {
  // x86 adds two products of bytes in an i16, and would saturate that.
  if (!isX86(target) || !(form.packing.boundsPairs || form.packing.codeBits != 0)) {
    return {[](const Val& sums, const Val& a, const Val& b) {
              return added(sums, multiplyHalves(a, b));
            },
            2, unsignedHalves, signedHalves};
  }
  return {[](const Val& sums, const Val& first, const Val& second) {
    Code& code = *sums.code;
    const Val pairs =
        code.intrinsic(byWidth(sums, {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw",
                                      "llvm.x86.avx512.pmaddubs.w.512"}),
                       I16, {as(first, I8), as(second, I8)});
    return added(sums, multiplyHalves(pairs, code.splat(code.integer(1, I16), pairs.lanes)));
  }};
}

}  // namespace aotc::kernels::dot
