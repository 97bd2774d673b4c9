// The library gives the bare sums. Their scales and the bias are then a loop, which fuses into
// whatever reads the result. cuBLASLt could apply scales by row and column itself only to E4M3
// numbers, and only on Hopper.
#include "lowering/cuda/bytes.h"

#include "ir/float8.h"
#include "lowering/cuda/library.h"
#include "lowering/direct.h"
#include "lowering/grouped/groups.h"
#include "lowering/quantize/codes.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;

/// With no more, the time goes to reading the weights, and a rounded input gains nothing.
constexpr int64_t kFewRows = 16;
/// The library wants each line of a matrix aligned to so many bytes.
constexpr int64_t kUnit = 16;
/// An i32 holds the sum of so many products of i8s, if one of each is never -128.
constexpr int64_t kDeepest = 128 * 1024;

/// The byte of an operand that is made in each call, which need not go through its halves.
ElementFn bytesOfInput(const Dataflow& flow, const Codes& codes) {
  if (!codes.areNarrowFloats()) return codes.tensor();
  const Expr byte = findAll(bodyOf(*flow.producerOf(codes.tensor().value)), Op::Load).at(0);
  return [byte, shape = codes.tensor().shape](const Index& i) { return at(byte, shape, i); };
}

/// Each column's side by side. Weights are the very tensor that kernels for few rows read.
Tensor bytesByColumn(Builder& builder, const Dataflow& flow, const Codes& codes) {
  const Tensor& stated = codes.tensor();
  if (!flow.isConstant(stated.value))
    return builder.stored(stated.shape, {1, 0}, bytesOfInput(flow, codes));
  ir::Tensor& own = builder.graph()[stated.value];
  if (!codes.areNarrowFloats() && !own.traced) own.order = {1, 0};
  return builder.stored(stated.shape, {1, 0}, [&](const Index& i) { return codes.encoded(i); });
}

}  // namespace

bool gainsFromBytes(const Dataflow& flow, const Node& node) {
  const auto& product = node.as<prim::Product>();
  if (product.window || !product.batch.empty() || grouped::groupsOf(flow, node.results[0]))
    return false;
  const int64_t columns = product.extents[product.columns].constant().value_or(0);
  const int64_t depth = product.extents.back().constant().value_or(0);
  const Sym rows = ir::product(sliceOf(product.extents, 0, product.columns));
  return rows.bounds().max > kFewRows && columns >= kUnit && depth > 0 && depth <= kDeepest &&
         depth % kUnit == 0;
}

void selectCudaBytes(Builder& builder, const Dataflow& flow, const Node& node) {
  const Matmul m(builder, node);
  const Codes left(builder, m.product.lhs.quantization.value());
  const Codes right(builder, m.product.rhs.quantization.value());
  const Tensor lhs = builder.stored(m.lhs.shape, rowMajor(m.lhs.rank()), bytesOfInput(flow, left));
  const Tensor rhs = bytesByColumn(builder, flow, right);

  const bool isFloat8 = right.areNarrowFloats();
  const DType operands = isFloat8 ? ir::kFloat8E4M3 : I8;
  // Without their scales, the sums would overflow an f16.
  const DType stored = !isFloat8 ? I32 : isHalf(m.product.lhs.dtype) ? BF16 : F32;
  const auto multiply = [&](const Sym& first, const Sym& count) {
    const Shape extents = {1, product(m.rows), count, m.depth};
    const Index v = indexOver(extents);
    prim::Product call{.extents = extents,
                       .rank = 3,
                       .columns = 2,
                       .batch = {0},
                       .lhs = {lhs(concat(unflatten(v[1], m.rows), {v[3]})), operands},
                       .rhs = {rhs({v[3], first + v[2]}), operands},
                       .accumulator = isFloat8 ? F32 : I32,
                       .method = prim::Product::Method::Library};
    call.epilogues = LibraryEpilogue().steps(call, stored);
    return builder.emit(call, stored, without(extents, 3));
  };
  const ElementFn sums = inAlignedColumns(m.columns, kUnit, multiply);
  const auto sumAt = [&](const Index& i) {
    return sums({0, flatten(without(i, m.rows.size()), m.rows), i.back()});
  };
  if (m.product.accumulator == I32) return finish(builder, node, sumAt);

  const Tensor columnScales = builder.compute({m.columns}, [&](const Index& i) {
    // Each operand's scales are those of `NarrowFloats`.
    return right.scale({0, i[0]}) * (isFloat8 ? 0x1p-16 : 1);
  });
  finish(builder, node, [&](const Index& i) {
    return cast(sumAt(i), F32) * columnScales({i.back()}) * left.scale(with(i, m.rows.size(), 0));
  });
}

}  // namespace aotc::lowering
