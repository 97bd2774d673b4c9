#include "lowering/cuda/library.h"

#include "lowering/direct.h"
#include "lowering/epilogue.h"
#include "lowering/ops/activations.h"

namespace aotc::lowering {
namespace {

bool isGelu(const Expr& step) {
  const std::vector<Expr> sums = findAll(step, Op::Accumulator);
  return sums.size() == 1 && isFloat(sums[0].dtype()) &&
         step == cast(gelu(cast(sums[0], DType::F32), true), step.dtype());
}

}  // namespace

bool suitsLibrary(const prim::Product& product) {
  if (!product.window) return !product.rhs.quantization && multipliesMatrices(product);
  constexpr size_t kMostDimensions = 3;
  const Shape depth = sliceOf(product.extents, product.rank, product.extents.size());
  const bool isDepthwise = depth[0] == 1 && product.window->groups != 1;
  return !isDepthwise && product.window->image.size() <= kMostDimensions &&
         ir::product(depth) * product.extents[product.columns] != 0;
}

bool mayRound(const Dataflow& flow, const prim::Product& product) {
  // Only an option rounds the left operand. The right is also rounded when a scale is folded in.
  return product.lhs.isRounded && (product.window || flow.isConstant(product.rhs.element));
}

DType libraryResultType(const Dataflow& flow, const prim::Product& product) {
  const bool rounds = product.window || !product.epilogues.empty() || mayRound(flow, product);
  return rounds ? product.rhs.dtype : product.accumulator;
}

ElementFn inAlignedColumns(
    const Sym& columns, int64_t unit,
    const std::function<Tensor(const Sym& first, const Sym& count)>& multiply) {
  const Sym whole = floorDiv(columns, unit) * unit;
  const Tensor most = multiply(0, whole);
  if (whole == columns) return most;
  return [=, last = multiply(columns - unit, unit)](const Index& i) {
    return guarded(less(i[2], whole), most(i), last(with(i, 2, i[2] - (columns - unit))));
  };
}

bool widensBytes(const prim::Product& product) {
  return byteSize(product.lhs.dtype) == 1 && byteSize(product.accumulator) > 1;
}

bool isExtendedMatmul(const prim::Product& product) {
  return widensBytes(product) || LibraryEpilogue::of(product).gelu;
}

std::optional<LibraryEpilogue> LibraryEpilogue::match(const prim::Product& product) {
  const Index place = indexOver(sliceOf(product.extents, 0, product.rank));
  LibraryEpilogue found;
  for (const Expr& step : product.epilogues) {
    if (changesNothing(step)) continue;
    if (found.relu || found.gelu) return std::nullopt;
    // cuBLASLt's tanh is only as exact as half precision.
    found.gelu = !product.window && isHalf(product.rhs.dtype) && isGelu(step);
    if (found.gelu) continue;
    if (const std::optional<Expr> floor = termOf(step, Op::Max)) {
      // cuBLASLt does not promise that its ReLU keeps NaN.
      if (!product.window || *floor != constant(floor->dtype(), 0)) return std::nullopt;
      found.relu = true;
      continue;
    }
    const std::optional<Expr> term = termOf(step, Op::Add);
    if (!term || found.addend) return std::nullopt;
    if ((*term)->op == Op::Load && (*term)->indices == place) {
      found.addend = term;
    } else if (found.bias) {
      found.bias = cast(*found.bias, product.accumulator) + cast(*term, product.accumulator);
    } else {
      found.bias = term;
    }
  }
  return found;
}

LibraryEpilogue LibraryEpilogue::of(const prim::Product& product) {
  const std::vector<Expr>& steps = product.epilogues;
  return {termOf(steps.at(0), Op::Add), termOf(steps.at(1), Op::Add),
          termOf(steps.at(2), Op::Max).has_value(), isGelu(steps.at(2))};
}

std::vector<Expr> LibraryEpilogue::steps(const prim::Product& product, DType result) const {
  const Expr sum = accumulator(product.accumulator);
  return {bias ? adding(product, *bias) : sum, addend ? adding(product, *addend) : sum,
          cast(relu   ? maximum(sum, 0)
               : gelu ? lowering::gelu(sum, true)
                      : sum,
               result)};
}

}  // namespace aotc::lowering
