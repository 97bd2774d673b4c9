#include "lowering/ops/loops.h"

namespace aotc::lowering {
namespace {

Sym freshSymbol(Builder& builder, std::string_view prefix, ir::Interval range, int64_t hint = 0) {
  // A tensor's id is never used again, and so makes a name that is not either.
  const Value unused = builder.graph().add({.dtype = DType::I64});
  return Sym::symbol(fmt::format("{}{}", prefix, unused.id), range, hint);
}

}  // namespace

void repeatWhile(Builder& builder, const std::function<Sym(const Sym&)>& holds,
                 const std::function<void(const Sym&)>& body) {
  const Sym iteration = freshSymbol(builder, "iteration", {.min = 0});
  builder.append({.prim = prim::Loop{}, .binds = {iteration}});
  const Sym again = holds(iteration);
  builder.append({prim::While{again}});
  body(iteration);
  builder.append({prim::EndLoop{}});
}

void repeat(Builder& builder, const Sym& count, const std::function<void(const Sym&)>& body) {
  repeatWhile(builder, [&](const Sym& i) { return less(i, count); }, body);
}

Sym symbolFor(Builder& builder, const Sym& value, ir::Interval range, int64_t hint) {
  if (value.constant()) return value;
  if (range.min == range.max) return range.min;
  Sym symbol = freshSymbol(builder, "step", range, hint);
  builder.bind(symbol, builder.number(indexValue(value)));
  return symbol;
}

Sym truthOf(const Tensor& x) {
  Builder& builder = *x.builder;
  builder.require(equal(x.numel(), 1), "a condition has {0} elements instead of one", x.numel());
  Sym truth = freshSymbol(builder, "truth", {0, 1});
  builder.bind(truth, builder.compute(
                          {}, [&](const Index&) { return cast(x(Index(x.rank())), DType::Bool); }));
  return truth;
}

}  // namespace aotc::lowering
