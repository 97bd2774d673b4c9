#include "lowering/cuda/quantized.h"

#include <algorithm>
#include <numeric>

#include "lowering/direct.h"
#include "lowering/epilogue.h"
#include "lowering/prims.h"
#include "lowering/quantize/codes.h"
#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

/// Each row reads the weights anew, from the cache.
constexpr int64_t kFewRows = 8;

/// The number that `mask` selects from a u32, whose lowest bit is at `place`, up to 15. A GPU
/// converts integers slowly, so this sets the exponent at which that bit counts 1, and takes the
/// rest away.
Expr asFloat(const Expr& word, int64_t mask, const Sym& place) {
  const auto u32 = [](const Sym& x) { return cast(indexValue(x), DType::U32); };
  const Expr exponent = u32(127 + 23 - place) << 23;
  // A word's codes share the first step, so that each takes one instruction.
  const Expr kept = (word | 0x7f800000) & ((u32(mask) << u32(place)) | exponent);
  return bitcast(kept, DType::F32) - bitcast(exponent, DType::F32);
}

/// The weights as a GPU holds them: each column's side by side.
class Packed {
 public:
  /// The like words of `together` neighbouring runs of 32 codes lie side by side.
  Packed(Builder& builder, const Quantization& quantization, int64_t together)
      : weights_(builder, quantization), planes_{quantization.bits}, together_(together) {
    const Tensor& codes = weights_.tensor();
    const Sym depth = codes.size(0);
    // Halves are read where they lie, since they may be a table too.
    if (planes_.bits == 16) return;
    if (planes_.bits == 8 && weights_.areNarrowFloats()) {
      bytes_ =
          builder.stored(codes.shape, {1, 0}, [&](const Index& i) { return weights_.encoded(i); });
      return;
    }
    if (planes_.bits == 8) {
      // Any copy would be one more beside the codes that a tied table is read from.
      const bool isStored = builder.graph()[codes.value].traced.has_value();
      if (!isStored) builder.graph()[codes.value].order = {1, 0};
      return;
    }
    const Shape shape = {codes.size(1), ceilDiv(depth, BitPlanes::kCodes * together), planes_.bits,
                         together};
    words_ = builder.stored(shape, {0, 1, 2, 3}, [&](const Index& i) {
      const Sym first = (i[1] * together + i[3]) * BitPlanes::kCodes;
      return planes_.word(
          i[2], [&](const Sym& k) { return weights_.encoded({min(first + k, depth - 1), i[0]}); });
    });
  }

  /// How many neighbours have their low bits in one element.
  int perElement() const { return words_ ? 8 : 1; }

  /// An f32, which still lacks its column's scale if it has one.
  Expr operator()(const Sym& depth, const Sym& column, bool isRounded = false) const {
    const Index at = {depth, column};
    const Expr steps = codeAt(at);
    if (!weights_.variesAlong(0)) return weights_.hasZeros() ? steps - weights_.zero(at) : steps;
    // Half precision hides the one more rounding that saves an instruction.
    if (!isRounded || !weights_.hasZeros()) return weights_.valueOf(steps, at);
    return steps * weights_.scale(at) - weights_.zero(at) * weights_.scale(at);
  }

  Expr scaled(const Expr& sum, const Sym& column) const {
    return weights_.variesAlong(0) ? sum : sum * weights_.scale({0, column});
  }

 private:
  /// As an f32.
  Expr codeAt(const Index& at) const {
    const Sym run = floorDiv(at[0], BitPlanes::kCodes);
    const Sym k = mod(at[0], BitPlanes::kCodes);
    const auto word = [&](const Sym& which) {
      return words_.value()({at[1], floorDiv(run, together_), which, mod(run, together_)});
    };
    const Expr code =
        weights_.decoded(words_ ? planes_.code(k, word) : bytes_.value_or(weights_.tensor())(at));
    if (isFloat(code.dtype())) return cast(code, DType::F32);
    if (planes_.bits == 4) {
      const Expr half = partOf(word(floorDiv(k, 8)), floorDiv(mod(k, 4), 2), DType::U16);
      return asFloat(cast(half, DType::U32), 0xf, mod(k, 2) * 8 + mod(floorDiv(k, 4), 2) * 4);
    }
    if (words_) {
      const Expr half =
          partOf(planes_.fourCodes(floorDiv(k, 4), word), floorDiv(mod(k, 4), 2), DType::U16);
      return asFloat(cast(half, DType::U32), 0xff, mod(k, 2) * 8);
    }
    const Expr bits = cast(bitcast(code, DType::U8), DType::U32);
    if (code.dtype() == DType::U8) return asFloat(bits, 0xff, 0);
    return bitcast(bits ^ 0x4b000080, DType::F32) - (0x1p23 + 128);
  }

  Codes weights_;
  BitPlanes planes_;
  int64_t together_;
  std::optional<Tensor> words_;
  std::optional<Tensor> bytes_;
};

/// Every block reads the input. So it is stored in `dtype`, unless it is already, or it is only a
/// few rows times their channels' factors, which would not repay a launch.
ElementFn roundedInput(const Dataflow& flow, const Tensor& input, DType dtype) {
  const ElementFn rounded = [=](const Index& i) { return cast(input(i), dtype); };
  if (!isHalf(dtype) || withoutWidening(flow.throughViews(input.value)).dtype() == dtype)
    return rounded;
  const Node* producer = flow.producerOf(input.value);
  const Sym rows = product(without(input.shape, input.rank() - 1));
  if (rows.bounds().max <= kFewRows && producer != nullptr && producer->is<prim::Compute>()) {
    const Expr& body = bodyOf(*producer);
    const auto isLoad = [](const Expr& x) { return withoutWidening(x)->op == Op::Load; };
    if (body->op == Op::Mul && std::ranges::all_of(body->operands, isLoad))
      return [=](const Index& i) { return cast(at(body, input.shape, i), dtype); };
  }
  return input.builder->stored(input.shape, rowMajor(input.rank()), rounded);
}

}  // namespace

int64_t streamedStep(DType dtype, const Sym& depth) {
  const int64_t step = std::gcd(depth.constant().value_or(1), 128);
  return isHalf(dtype) && depth != 0 && step >= BitPlanes::kCodes ? step : 0;
}

void selectCudaQuantized(Builder& builder, const Dataflow& flow, const Node& node, int64_t groups) {
  const auto& matmul = node.as<prim::Product>();
  const Tensor left = builder.tensor(matmul.lhs.element->source);
  const Shape rows = without(left.shape, left.rank() - 1);
  const Sym depth = left.size(-1);
  const DType dtype = matmul.rhs.dtype;
  const int64_t step = groups == 1 ? streamedStep(dtype, depth) : 0;
  const Packed right(builder, matmul.rhs.quantization.value(),
                     std::max<int64_t>(step / BitPlanes::kCodes, 1));

  if (step == 0 && product(rows).bounds().max <= std::max(kFewRows, groups)) {
    return finish(builder, node, [&](const Index& i) {
      const auto terms = [&](const Index& element) {
        std::optional<Expr> sum;
        for (int j = 0; j < right.perElement(); ++j) {
          const Sym k = element[0] * right.perElement() + j;
          const Expr term =
              guarded(less(k, depth), left(with(i, rows.size(), k)) * right(k, i.back()), 0);
          sum = sum ? *sum + term : term;
        }
        return sum.value();
      };
      return right.scaled(reduce(Op::Add, {ceilDiv(depth, right.perElement())}, terms), i.back());
    });
  }
  const Shape extents = {product(rows), matmul.extents[matmul.columns], depth};
  const Index v = indexOver(extents);
  const prim::Product tiled{
      .extents = extents,
      .rank = 2,
      .columns = 1,
      .lhs = {roundedInput(flow, left, dtype)(concat(unflatten(v[0], rows), {v[2]})), dtype},
      .rhs = {cast(right(v[2], v[1], isHalf(dtype)), dtype), dtype},
      .method = prim::Product::Method::Tiled};
  const Tensor sums = builder.emit(tiled, DType::F32, without(extents, 2));
  finish(builder, node, [&](const Index& i) {
    return right.scaled(sums({flatten(without(i, rows.size()), rows), i.back()}), i.back());
  });
}

}  // namespace aotc::lowering
