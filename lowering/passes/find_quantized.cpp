// A model that is already quantized multiplies floats, which it has just made from codes. Where the
// kernels can take those codes, the product states them.
#include <algorithm>
#include <bit>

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

class Finder {
 public:
  Finder(Graph& graph, const Backend& backend)
      : graph_(graph),
        flow_(graph),
        builder_(graph),
        multipliesBytes_(backend.limits().multipliesBytes) {}

  void run() {
    for (Node node : graph_.body.nodes) {
      builder_.setLocation(node.location);
      auto* product = node.getIf<prim::Product>();
      if (product != nullptr && !flow_.isConstant(node.results[0]) && product->batch.empty() &&
          ir::product(product->extents) != 0) {
        if (product->accumulator == I32) describeIntegers(*product);
        if (product->accumulator == F32) describeFloats(*product);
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

  /// Its sums wrap, as the model's do.
  void describeIntegers(prim::Product& product) {
    const std::optional<Affine> left = find(product.lhs);
    const std::optional<Affine> right = find(product.rhs);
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
    const ValueRange range = rangeOf(flow_, right->code);
    const int bits =
        BitPlanes::widthFor(std::bit_width(static_cast<unsigned>(range.greatest - range.least)));
    const std::optional<Affine> left = findInput(product);
    const bool isByColumn = isUniform(with(right->block, columns, 0)) && hasByteForZero(*right) &&
                            (left || !liesOffCentre(*right));
    const bool mayBeBlocks =
        !product.window && mod(right->shape[0], BitPlanes::kCodes) == 0 && right->block[0] != 1;
    if (mayBeBlocks && (!isByColumn || bits < 8)) {
      if (right->block[0] == 0) right->block[0] = right->shape[0];
      product.rhs.quantization = stated(*right, U8, -static_cast<int>(range.least), bits);
      if (left && bits < 8 && !liesOffCentre(*left))
        product.lhs.quantization = asBytes(checked(*left), I8);
    } else if (isByColumn) {
      // Sums of floats can take any zero.
      product.rhs.quantization = asBytes(left ? checked(*right) : *right, I8);
      if (left) product.lhs.quantization = asBytes(checked(*left), U8);
    }
  }

  /// The left operand, if it can be multiplied as bytes.
  std::optional<Affine> findInput(const prim::Product& product) const {
    const Shape depth = sliceOf(product.extents, product.rank, product.extents.size());
    if (!multipliesBytes_ || ir::product(depth).bounds().max > kDeepestIntegerSum) return {};
    const std::optional<Affine> left = find(product.lhs);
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

  Quantization asBytes(const Affine& found, DType dtype) {
    const double shift = ValueRange::of(dtype).least - ValueRange::of(found.code.dtype()).least;
    return stated(found, dtype, static_cast<int>(shift), 8);
  }

  /// Moves the codes into `dtype`, by adding `shift` to them and to their zeros.
  Quantization stated(const Affine& found, DType dtype, int shift, int bits) {
    const Shape blocks = blocksOf(found.shape, found.block);
    const auto perBlock = [&](const Expr& term) {
      const auto element = [&](Index i) {
        for (size_t d = 0; d < i.size(); ++d) i[d] = i[d] * found.block[d];
        return at(term, found.shape, i);
      };
      return builder_.compute(blocks, element).value;
    };
    const Expr moved = bitcast(found.code + integerConstant(found.code.dtype(), shift), dtype);
    Quantization quantization{
        .codes = builder_.emit(prim::Compute{moved}, dtype, found.shape).value,
        .block = found.block,
        .bits = bits};
    if (found.scale) quantization.scales = perBlock(*found.scale);
    if (shift != 0) {
      quantization.zeros = perBlock(found.zero ? *found.zero + shift : constant(F32, shift));
    } else if (found.zero && *found.zero != constant(F32, 0)) {
      quantization.zeros = perBlock(*found.zero);
    }
    return quantization;
  }

  Graph& graph_;
  Dataflow flow_;
  Builder builder_;
  bool multipliesBytes_;
};

}  // namespace

void findQuantized(Graph& graph, const Backend& backend) {
  const auto isBytes = [](const ir::Tensor& x) { return x.dtype == U8 || x.dtype == I8; };
  if (std::ranges::any_of(graph.tensors, isBytes)) Finder(graph, backend).run();
}

}  // namespace aotc::lowering
