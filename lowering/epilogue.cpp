#include "lowering/epilogue.h"

namespace aotc::lowering {
namespace {

Expr withoutRounding(const Expr& x) {
  return x->op == Op::Cast && isHalf(x.dtype()) ? x->operands[0] : x;
}

}  // namespace

Expr finished(const prim::Product& product, Expr sum) {
  for (const Expr& step : product.epilogues) sum = withAccumulator(step, sum);
  return sum;
}

Expr withoutWidening(const Expr& x) {
  const bool widens =
      x->op == Op::Cast && x.dtype() == DType::F32 && isHalf(x->operands[0].dtype());
  return widens ? x->operands[0] : x;
}

bool changesNothing(const Expr& step) { return withoutRounding(step)->op == Op::Accumulator; }

std::optional<Expr> termOf(const Expr& step, Op op) {
  const Expr body = withoutRounding(step);
  if (body->op != op) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Expr term = withoutWidening(body->operands[1 - side]);
    if (withoutWidening(body->operands[side])->op == Op::Accumulator &&
        !contains(term, Op::Accumulator)) {
      return term;
    }
  }
  return std::nullopt;
}

bool isPerColumn(const Graph& graph, const prim::Product& product, const Expr& term) {
  return term->op == Op::Load &&
         term->indices == Index{indexOver(product.extents)[product.columns]} &&
         graph[term->source].shape[0] == product.extents[product.columns];
}

Expr adding(const prim::Product& product, const Expr& term) {
  return accumulator(product.accumulator) + cast(term, product.accumulator);
}

}  // namespace aotc::lowering
