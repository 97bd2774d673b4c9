#include <gmock/gmock.h>

#include "exporter/pt2/guards.h"
#include "exporter/pt2/symbols.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using ir::Sym;
using testing::HasSubstr;
using testing::ThrowsMessage;

Guard guard(const std::string& code) {
  const Tree arguments{.children = {{.label = "x", .leaf = 0}, {.label = "n", .leaf = 1}}};
  const ir::Tensor x{.dtype = ir::DType::F32, .shape = {6, 7}, .traced = ir::Strided{{7, 1}, 2}};
  return readGuard(code, arguments, {{"x", x, {}}, {"n", {}, Scalar{.value = -7}}});
}

TEST(Guards, FollowPythonsArithmetic) {
  for (const std::string code :
       {"L['x'].size()[0]*L['x'].stride()[0] + L['x'].storage_offset() == 44",
        "L['n'] // 2 == -4 and L['n'] % 4 == 1", "-2**2 == -4", "2**3**2 == 512", "2**-1 == 0.5",
        "10 - 3 - 2 == 5", "1 < 2 <= 2 < 3", "not 1 < 3 < 2", "not 1 == 2 or 1 == 2",
        "(1 if L['n'] > 0 else 2) == 2", "math.trunc(L['n'] / 2) == -3", "math.ceil(7 / 2) == 4",
        "round(2.5) == 2", "torch.sym_max(1, 2.5, 2) == 2.5", "abs(L['n']) == 7",
        "1 << 3 == 17 >> 1", "torch._sym_sqrt(1e+2) < math.inf"}) {
    EXPECT_EQ(guard(code).condition, 1) << code;
    EXPECT_EQ(guard("not (" + code + ")").condition, 0) << code;
  }
}

TEST(Guards, MessagesUseTheInputsNamesAndOnlyNeededParentheses) {
  EXPECT_EQ(guard("((L['x'].size()[0]*(L['n'] + 1)) % 4) == torch.sym_min(1 - (2 - 3), 0)").message,
            "x.size(0) * (n + 1) % 4 == min(1 - (2 - 3), 0)");
}

TEST(Guards, WhatIsNotUnderstoodIsAnError) {
  std::string chain = "1";
  for (int i = 0; i < 100000; ++i) chain += "+1";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"L['y'].size()[0] == 1", "names no input"},
      {"L['x']._base.size()[0] % 2 == 0", "names no input"},
      {"L['x'].size()[2] == 1", "x has no such dimension"},
      {"math.log(L['n']) > 0", "the function 'log' is not supported"},
      {"L['n'] is None", "unexpected 'is None'"},
      {"99999999999999999999 > 0", "out of range"},
      {std::string(100000, '('), "nested more than"},
      {chain, "nested more than"}};
  for (const auto& [code, message] : cases) {
    EXPECT_THAT([&] { guard(code); }, ThrowsMessage<UserError>(HasSubstr(message)));
  }
}

Json record(const std::string& text) {
  return Json::parse(R"({"as_expr": {"hint": {"as_int": 9}, "expr_str": ")" + text + "\"}}");
}

class Sympy : public testing::Test {
 protected:
  Sympy() {
    symbols.declareInput(record("Add(Mul(Integer(2), Symbol('s0')), Integer(1))"),
                         Scalar::Kind::Int, true);
    s0 = read("Symbol('s0', positive=True, integer=True)");
  }
  Sym read(const std::string& text) { return symbols.readInteger(record(text)); }

  Json ranges = Json::parse(R"({"s0": {"min_val": 2, "max_val": 50},
    "2*s0 + 1": {"min_val": 5, "max_val": null}, "3*s9": {"min_val": 6, "max_val": 9}})");
  Symbols symbols{ranges};
  Sym s0;
};

TEST_F(Sympy, ASymbolGetsItsRangeAndItsHintFromADerivedSize) {
  EXPECT_EQ(s0.bounds().min, 0);
  EXPECT_EQ(s0.bounds().max, 50);
  EXPECT_EQ(s0.hint(), 4);
}

TEST_F(Sympy, RangesOfDerivedSizesBecomeGuardsAndStaleOnesAreSkipped) {
  const auto derived = symbols.derivedRanges();
  ASSERT_EQ(derived.size(), 1);
  const GuardInput x{"x", ir::Tensor{.shape = {3, s0 * 2 + 1}}};
  const Guard inRange = rangeGuard(derived[0].first, derived[0].second, {x});
  EXPECT_EQ(inRange.condition, ir::lessEqual(5, s0 * 2 + 1));
  EXPECT_EQ(inRange.message, "5 <= x.size(1)");
}

TEST_F(Sympy, ReadsItsFunctions) {
  EXPECT_EQ(read("FloorDiv(Pow(Symbol('s0'), Integer(2)), Integer(3))"), ir::floorDiv(s0 * s0, 3));
  EXPECT_EQ(read("Max(Integer(-1), Integer(1), Symbol('s0'))"), ir::max(s0, 1));
  EXPECT_EQ(read("TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('s0'))))").hint(), 6);
  EXPECT_EQ(read("Piecewise(ExprCondPair(Integer(7), GreaterThan(Symbol('s0'), Integer(4))), "
                 "ExprCondPair(Integer(0), true))")
                .hint(),
            7);
}

TEST_F(Sympy, RefusesUnknownSymbolsAndRunawayProducts) {
  EXPECT_THAT([&] { read("Symbol('s1')"); },
              ThrowsMessage<UserError>(HasSubstr("nothing defines the symbol s1")));
  EXPECT_THAT([&] { read("Pow(Pow(Symbol('s0'), Integer(60)), Integer(60))"); },
              ThrowsMessage<UserError>(HasSubstr("too large")));
}

}  // namespace
}  // namespace aotc::exporter
