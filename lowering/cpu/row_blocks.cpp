#include "lowering/cpu/row_blocks.h"

#include <cfloat>

namespace aotc::lowering {
namespace {

using enum ir::DType;

/// Each block costs a tile about as much as eight more elements do.
constexpr int64_t kLongestBlock = 256;

Shape rowsOf(const Tensor& x) { return without(x.shape, x.rank() - 1); }

/// From an index of [rows..., blocks, block].
Expr blockElement(const Tensor& x, const Shape& depth, const ElementFn& element, const Index& i) {
  const Sym k = i.end()[-2] * depth[1] + i.back();
  return guarded(less(k, x.size(-1)), element(concat(sliceOf(i, 0, i.size() - 2), {k})), 0);
}

/// Its element, which is computed anew if that is only a product with a constant.
ElementFn cheaply(const Tensor& x, const Dataflow& flow) {
  const Node* producer = flow.producerOf(x.value);
  if (producer == nullptr || !producer->is<prim::Compute>()) return x;
  const Expr body = bodyOf(*producer);
  if (body->op != Op::Mul || body->operands[0]->op != Op::Load ||
      body->operands[1]->op != Op::Load || !flow.isConstant(body->operands[1])) {
    return x;
  }
  return [body, shape = x.shape](const Index& i) { return at(body, shape, i); };
}

/// As [rows..., blocks, 2]. `terms` gets a way to reduce the block's elements.
using Reducer = std::function<Expr(Op, const std::function<Expr(const Expr&)>&)>;
Tensor termsOf(const Tensor& x, const Shape& depth, const ElementFn& element,
               const std::function<std::pair<Expr, Expr>(const Reducer&)>& terms) {
  const Shape shape = concat(rowsOf(x), {depth[0], 2});
  return x.builder->stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const auto [first, second] = terms([&](Op op, const auto& term) {
      return reduce(op, {depth[1]}, [&](const Index& k) {
        return term(blockElement(x, depth, element, with(i, i.size() - 1, k[0])));
      });
    });
    return select(condition(equal(i.back(), 0)), first, second);
  });
}

Tensor codesOf(const Tensor& x, const Shape& depth, const ElementFn& element, const Tensor& terms,
               const std::function<Expr(const Expr&, const Expr&, const Expr&)>& code) {
  const Shape shape = concat(rowsOf(x), depth);
  return x.builder->stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const auto term = [&](int which) { return terms(with(i, i.size() - 1, which)); };
    return code(blockElement(x, depth, element, i), term(0), term(1));
  });
}

}  // namespace

Tensor inBlocks(const Tensor& x, const Shape& depth, const ElementFn& element) {
  const Shape shape = concat(rowsOf(x), depth);
  return x.builder->stored(shape, rowMajor(shape.size()),
                           [&](const Index& i) { return blockElement(x, depth, element, i); });
}

// The extremes are found among the floats' bits, which takes one instruction, and NaN wins there
// too. So a block with one, or with an infinity, has such a scale, and its row's sums are NaN.
RowBlocks RowBlocks::spanning(const Tensor& x, const Dataflow& flow) {
  constexpr int64_t kGranule = 16;
  const Sym count = ceilDiv(x.size(-1), kLongestBlock);
  const Shape depth = {count, ceilDiv(x.size(-1), count * kGranule) * kGranule};
  const ElementFn element = cheaply(x, flow);
  const Tensor terms = termsOf(x, depth, element, [](const Reducer& over) {
    const auto greatestAs = [&](DType bits) {
      return bitcast(over(Op::Max, [&](const Expr& y) { return bitcast(y, bits); }), F32);
    };
    const Expr below = maximum(-greatestAs(U32), 0);
    const Expr scale =
        maximum(maximum(greatestAs(I32), 0) * (1.0 / 255) + below * (1.0 / 255), FLT_MIN);
    return std::pair(scale, round(below / scale));
  });
  const auto code = [](const Expr& y, const Expr& scale, const Expr& zero) {
    return cast(clamp(y * (1 / scale) + (zero + 0.5), 0, 255), U8);
  };
  return {codesOf(x, depth, element, terms, code), terms};
}

RowBlocks RowBlocks::centred(const Tensor& x, const Shape& depth, const Dataflow& flow) {
  const ElementFn element = cheaply(x, flow);
  const auto steps = [](const Expr& y, const Expr& scale) { return round(y * (1 / scale)); };
  const Tensor terms = termsOf(x, depth, element, [&](const Reducer& over) {
    const Expr peak =
        bitcast(over(Op::Max, [](const Expr& y) { return bitcast(abs(y), I32); }), F32);
    const Expr scale = maximum(peak * (1.0 / 127), FLT_MIN);
    return std::pair(scale, over(Op::Add, [&](const Expr& y) { return steps(y, scale); }));
  });
  const auto code = [&](const Expr& y, const Expr& scale, const Expr& /*sum*/) {
    return cast(steps(y, scale), I8);
  };
  return {codesOf(x, depth, element, terms, code), terms};
}

RowBlocks RowBlocks::given(const Tensor& codes, const Shape& depth) {
  const Tensor terms = termsOf(codes, depth, codes, [](const Reducer& over) {
    const Expr sum = over(Op::Add, [](const Expr& y) { return cast(y, I32); });
    return std::pair(constant(F32, 1), cast(sum, F32));
  });
  return {inBlocks(codes, depth, codes), terms};
}

}  // namespace aotc::lowering
