// A model that is already quantized multiplies floats, which it has just made from codes. Where the
// kernels can take those codes, the product states them.
#include <algorithm>
#include <bit>
#include <cmath>

#include "lowering/epilogue.h"
#include "lowering/layers.h"
#include "lowering/passes/passes.h"
#include "lowering/quantize/affine.h"
#include "lowering/quantize/codes.h"
#include "lowering/quantize/formats.h"
#include "lowering/quantize/plan.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;

bool isUniform(const Shape& block) { return block == Shape(block.size()); }

/// Half precision if the scale has come from that, and otherwise f32.
DType dtypeOfScale(const Affine& found) {
  return found.scale ? withoutWidening(*found.scale).dtype() : F32;
}

class Finder {
 public:
  Finder(Graph& graph, const Backend& backend)
      : graph_(graph),
        flow_(graph),
        builder_(graph),
        backend_(backend),
        multipliesBytes_(backend.limits().multipliesBytes) {}

  void run() {
    for (const Node& original : graph_.body.nodes) {
      Node node = original;
      builder_.setLocation(node.location);
      auto* product = node.getIf<prim::Product>();
      if (product != nullptr && !flow_.isConstant(node.results[0]) && product->batch.empty() &&
          ir::product(product->extents) != 0) {
        if (product->accumulator == I32) describeIntegers(*product);
        if (product->accumulator == F32) describeFloats(*product);
        if (backend_.multipliesScaledRows(flow_, original)) describeScaledRows(*product);
      }
      builder_.append(std::move(node));
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  std::optional<Affine> find(const prim::Product::Operand& operand) const {
    const std::optional<Affine> found = findAffine(flow_, operand.element->source);
    // A product in half precision may keep more bits than eager does, but one in f32 may not.
    return found && found->isRounded && !isHalf(operand.dtype) ? std::nullopt : found;
  }

  std::optional<Affine> findIntegers(const prim::Product::Operand& operand) const {
    const std::optional<Affine> found = find(operand);
    return found && found->isFloat8 ? std::nullopt : found;
  }

  /// Its sums wrap, as the model's do.
  void describeIntegers(prim::Product& product) {
    const std::optional<Affine> left = findIntegers(product.lhs);
    const std::optional<Affine> right = findIntegers(product.rhs);
    if (!multipliesBytes_ || product.window || !left || !right || left->zero || right->zero) return;
    product.lhs.quantization = asBytes(*left, U8);
    product.rhs.quantization = asBytes(*right, I8);
  }

  void describeFloats(prim::Product& product) {
    std::optional<Affine> right =
        flow_.isConstant(product.rhs.element) ? find(product.rhs) : std::nullopt;
    if (!right) return;
    const size_t columns = product.window ? 0 : 1;
    if (right->block[columns] != 0) right->block[columns] = 1;
    if (right->isFloat8) {
      if (!product.window && right->block[0] != 1) product.rhs.quantization = asFloats(*right);
      return;
    }
    const Sym block = right->block[0] == 0 ? right->shape[0] : right->block[0];
    const bool fillsPlanes = mod(block, BitPlanes::kCodes) == 0;
    const ValueRange range = rangeOf(flow_, right->code);
    int bits =
        BitPlanes::widthFor(std::bit_width(static_cast<unsigned>(range.greatest - range.least)));
    if (bits > 4 && !fillsPlanes) bits = 8;
    const std::optional<Affine> left = findInput(product);
    const bool isByColumn = isUniform(with(right->block, columns, 0)) && hasByteForZero(*right) &&
                            (left || !liesOffCentre(*right));
    const bool mayBeBlocks = !product.window && mod(block, BitPlanes::kCodesInWord) == 0;
    if (mayBeBlocks && (!isByColumn || (bits < 8 && (fillsPlanes || !left)))) {
      right->block[0] = block;
      const int shift = -static_cast<int>(range.least);
      product.rhs.quantization = stated(*right, U8, shift, bits, dtypeOfTerms(*right, shift));
      if (left && bits < 8 && fillsPlanes && !liesOffCentre(*left))
        product.lhs.quantization = asBytes(checked(*left), I8);
    } else if (isByColumn) {
      // Sums of floats can take any zero.
      product.rhs.quantization = asBytes(left ? checked(*right) : *right, I8);
      if (left) product.lhs.quantization = asBytes(checked(*left), U8);
    }
  }

  /// Where both operands are i8s that are summed as integers, or both are E4M3 numbers.
  void describeScaledRows(prim::Product& product) {
    const std::optional<Affine> left = find(product.lhs);
    const std::optional<Affine> right = find(product.rhs);
    if (!left || !right || left->block.back() != 0 || right->block[0] != 0) return;
    const auto isPlainI8 = [](const Affine& x) { return x.code.dtype() == I8 && !x.zero; };
    if (product.accumulator == I32 && isPlainI8(*left) && isPlainI8(*right)) {
      product.lhs.quantization = asBytes(*left, I8);
      product.rhs.quantization = asBytes(*right, I8);
    } else if (product.accumulator == F32 && left->isFloat8 && right->isFloat8) {
      product.lhs.quantization = asFloat8(*left);
      if (!product.rhs.quantization) product.rhs.quantization = asFloat8(*right);
      // Even where they would fit in fewer.
      product.rhs.quantization->bits = 8;
      product.rhs.quantization->block[0] = 0;
    }
  }

  /// The left operand, if it can be multiplied as bytes.
  std::optional<Affine> findInput(const prim::Product& product) const {
    const Shape depth = sliceOf(product.extents, product.rank, product.extents.size());
    if (!multipliesBytes_ || ir::product(depth).bounds().max > kDeepestIntegerSum) return {};
    const std::optional<Affine> left = findIntegers(product.lhs);
    const bool suits =
        left && isUniform(sliceOf(left->block, channelAxisOf(product), left->block.size())) &&
        hasByteForZero(*left);
    return suits ? left : std::nullopt;
  }

  /// Whether its zero is known to be far from the middle of its bytes, as that of a mask or a count
  /// is. Its values may then be much smaller than its codes are as i8s, and would be lost where the
  /// zero's share is taken from a sum of floats.
  bool liesOffCentre(const Affine& found) const {
    constexpr double kNear = 32;
    const double middle = found.code.dtype() == U8 ? 128 : 0;
    const ValueRange zero = found.zero ? rangeOf(flow_, *found.zero) : ValueRange{0, 0};
    return zero.greatest < middle - kNear || zero.least > middle + kNear;
  }

  /// Whether its zero is a code, so that it can pad, and no sum overflows. Quantizers keep theirs
  /// in wider tensors, which are `checked` when the weights are prepared.
  bool hasByteForZero(const Affine& found) const {
    if (!found.zero) return true;
    const Expr& zero = *found.zero;
    return isWhole(flow_, zero) &&
           (isSurelyACode(found) || (zero->sources && flow_.isConstant(zero)));
  }

  bool isSurelyACode(const Affine& found) const {
    return ValueRange::of(found.code.dtype()).contains(rangeOf(flow_, found.zero.value()));
  }

  Affine checked(Affine found) {
    const ValueRange own = ValueRange::of(found.code.dtype());
    if (found.zero && !isSurelyACode(found)) {
      found.zero =
          builder_.check((own.least <= *found.zero) & (*found.zero <= own.greatest), *found.zero,
                         "a zero point lies outside the range of its codes' dtype");
    }
    return found;
  }

  /// The narrowest that holds both its scales and its zeros, once those are shifted.
  DType dtypeOfTerms(const Affine& found, int shift) const {
    constexpr double kGreatestExact = 256;
    const ValueRange exact = {-kGreatestExact - shift, kGreatestExact - shift};
    const bool holdsZeros =
        !found.zero || (isWhole(flow_, *found.zero) && exact.contains(rangeOf(flow_, *found.zero)));
    return holdsZeros ? dtypeOfScale(found) : F32;
  }

  Quantization asBytes(const Affine& found, DType dtype) {
    const double shift = ValueRange::of(dtype).least - ValueRange::of(found.code.dtype()).least;
    return stated(found, dtype, static_cast<int>(shift), 8, F32);
  }

  /// `term` gets the index of each block's first element.
  Value perBlock(const Affine& found, DType dtype, const ElementFn& term) {
    const auto element = [&](Index i) {
      for (size_t d = 0; d < i.size(); ++d) i[d] = i[d] * found.block[d];
      return cast(term(i), dtype);
    };
    return builder_.compute(blocksOf(found.shape, found.block), element).value;
  }

  /// Moves the codes into `dtype`, by adding `shift` to them and to their zeros.
  Quantization stated(const Affine& found, DType dtype, int shift, int bits, DType terms) {
    const auto stored = [&](const Expr& term) {
      return perBlock(found, terms, [&](const Index& i) { return at(term, found.shape, i); });
    };
    const Expr moved = bitcast(found.code + integerConstant(found.code.dtype(), shift), dtype);
    Quantization quantization{
        .codes = builder_.emit(prim::Compute{moved}, dtype, found.shape).value,
        .block = found.block,
        .bits = bits};
    if (found.scale) quantization.scales = stored(*found.scale);
    if (shift != 0) {
      quantization.zeros = stored(found.zero ? *found.zero + shift : constant(F32, shift));
    } else if (found.zero && *found.zero != constant(F32, 0)) {
      quantization.zeros = stored(*found.zero);
    }
    return quantization;
  }

  /// As `NarrowFloats`. One NaN makes all the sums of its column so, and its block's scale does
  /// that in its place.
  Quantization asFloats(Affine found) {
    // Where an E4M3 number has only these bits, it is an E2M1 one over 64.
    constexpr int kBitsOfE2M1 = 0b1001'1100;
    constexpr int kNan = 0x7f;
    const Sym block = found.block[0] == 0 ? found.shape[0] : found.block[0];
    const bool isE2M1 = (possibleBitsOf(flow_, found.code) & ~kBitsOfE2M1) == 0 &&
                        mod(block, BitPlanes::kCodesInWord) == 0;
    found.block = {isE2M1 ? block : found.block[0], 1};
    const auto scale = [&](const Index& i) {
      const Expr own = at(found.scale.value_or(constant(F32, 1)), found.shape, i) * 0x1p8;
      const auto isNanAt = [&](const Index& k) {
        return eq(at(found.code, found.shape, {i[0] + k[0], i[1]}) & kNan, kNan);
      };
      return isE2M1 ? own : select(reduce(Op::Or, {block}, isNanAt), NAN, own);
    };
    const Expr half = NarrowFloats{8}.half(found.code);
    return {.codes = builder_.emit(prim::Compute{half}, F16, found.shape).value,
            .scales = perBlock(found, dtypeOfScale(found) == BF16 ? BF16 : F32, scale),
            .block = found.block,
            .bits = isE2M1 ? 4 : 8};
  }

  /// Likewise, for a kernel that reads the bytes themselves, and so meets any NaN.
  Quantization asFloat8(const Affine& found) {
    const auto scale = [&](const Index& i) {
      return at(found.scale.value_or(constant(F32, 1)), found.shape, i) * 0x1p8;
    };
    const Expr half = NarrowFloats{8}.half(found.code);
    return {.codes = builder_.emit(prim::Compute{half}, F16, found.shape).value,
            .scales = perBlock(found, F32, scale),
            .block = found.block};
  }

  Graph& graph_;
  Dataflow flow_;
  Builder builder_;
  const Backend& backend_;
  bool multipliesBytes_;
};

}  // namespace

void findQuantized(Graph& graph, const Backend& backend) {
  const auto isBytes = [](const ir::Tensor& x) { return x.dtype == U8 || x.dtype == I8; };
  if (std::ranges::any_of(graph.tensors, isBytes)) Finder(graph, backend).run();
}

}  // namespace aotc::lowering
