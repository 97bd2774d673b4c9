#include "ir/expr.h"

#include <gtest/gtest.h>

#include <cmath>

#include "ir/text.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

Expr element(Index index) { return load({0}, DType::F32, std::move(index)); }

Expr rowSum(const Sym& row) {
  return reduce(Op::Add, {8}, [&](const Index& k) { return element({row, k[0]}); });
}

TEST(Expr, EqualityIgnoresWhatBoundVariablesWereCalled) {
  const Sym row = Sym::variable(0, 8);
  EXPECT_EQ(rowSum(row), rowSum(row));
  EXPECT_EQ(rowSum(row)->freeVariables, Index{row});
}

TEST(Expr, InliningUnderABinderCapturesNothing) {
  const Expr body = rowSum(indexOver({8})[0]);
  const Expr nested = reduce(Op::Max, {8}, [&](const Index& k) { return at(body, {8}, k); });
  EXPECT_EQ(print(nested), "{reduce<max>(k1 < 8: reduce<add>(k0 < 8: %0[k1, k0]))}");
}

TEST(Expr, VariablesAreReplacedAllAtOnce) {
  const Index i = indexOver({4, 4});
  EXPECT_EQ(at(element(i), {4, 4}, {i[1], i[0]}), element({i[1], i[0]}));
}

TEST(Expr, ReductionsOverNoneOrOneElementVanish) {
  const auto body = [](const Index& k) { return element(k); };
  EXPECT_EQ(reduce(Op::Max, {0}, body), constant(DType::F32, -HUGE_VAL));
  EXPECT_EQ(reduce(Op::Add, {1}, body), element({0}));
  EXPECT_EQ(identityOf(Op::Min, DType::I8)->integer, 127);
  EXPECT_EQ(identityOf(Op::Min, DType::U8)->integer, 255);
}

TEST(Expr, ArithmeticOnIndicesStaysSymbolic) {
  const Sym i = Sym::variable(0, 4);
  const Expr position = apply(Op::Add, {indexValue(i), integerConstant(DType::I64, 1)});
  EXPECT_EQ(let(position, 5, [](const Sym& k) { return element({k}); }), element({i + 1}));
}

TEST(Expr, KeepsFloatOperationsThatOnlyLookRedundant) {
  const Expr zero = constant(DType::F32, 0);
  EXPECT_EQ(apply(Op::Add, {element({0}), zero})->op, Op::Add);
  EXPECT_EQ(apply(Op::Mul, {element({0}), zero})->op, Op::Mul);
  EXPECT_NE(zero, constant(DType::F32, -0.0));
  EXPECT_NE(cast(cast(element({0}), DType::F16), DType::F32), element({0}));
}

TEST(Expr, ConstantsWrapToTheirDType) {
  EXPECT_EQ(integerConstant(DType::I8, 200)->integer, -56);
  EXPECT_EQ(cast(integerConstant(DType::I32, -1), DType::U8)->integer, 255);
  EXPECT_EQ(static_cast<uint64_t>(constant(DType::U64, 1e19)->integer), 10000000000000000000U);
}

TEST(Expr, ABranchDecidedByTheIndexIsDropped) {
  const Sym i = Sym::variable(0, 4);
  const Expr padded =
      apply(Op::If, {condition(less(0, i)), element({i - 1}), constant(DType::F32, 0)});
  EXPECT_EQ(at(padded, {4}, {0}), constant(DType::F32, 0));
  EXPECT_EQ(at(padded, {4}, {3}), element({2}));
}

TEST(Expr, RefusesOperandsThatDoNotSuit) {
  EXPECT_THROW(apply(Op::Add, {element({0}), constant(DType::F64, 1)}), InternalError);
  EXPECT_THROW(apply(Op::Exp, {integerConstant(DType::I32, 1)}), InternalError);
  EXPECT_THROW(bitcast(element({0}), DType::I64), InternalError);
}

TEST(Expr, SharedOperandsAreVisitedOnce) {
  Expr x = element(indexOver({4}));
  for (int i = 0; i < 100; ++i) x = apply(Op::Add, {x, x});
  int visits = 0;
  visit(at(x, {4}, {2}), [&](const Expr& /*part*/) { ++visits; });
  EXPECT_EQ(visits, 101);
}

}  // namespace
}  // namespace aotc::ir
