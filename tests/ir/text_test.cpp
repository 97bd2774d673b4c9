#include "ir/text.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "ir/verify.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

void expectRoundTrip(std::string_view text) {
  const Graph graph = parse(text);
  verify(graph);
  EXPECT_EQ(print(graph), text);
}

TEST(Text, InputsArgumentsAndUpdatesRoundTrip) {
  expectRoundTrip(R"(symbol n hint -3
symbol s0 min 0 max 64 hint 3
symbol u0 min 0 hint 64
parameter %w: f32[16] strides[2] offset[4] as "fc.weight"
buffer %calls: i64[]
constant %mask: bool[2*s0 + 1]
argument %x: bf16[s0, 16] order[1, 0]
argument %n: i64[] scalar[n]

%a: f32[u0], %a.1: i64[] = test.all(none, true, -n - 1, 2.0, -1e-07, -inf, nan, f16, "a \"b\"\n") binds[u0]
test.more(list=[[%w], [], -9223372036854775808], flag=bool(iszero(n)), real=float(tofloat(s0)))
update %calls = %a.1
return %a, %x
)");
}

TEST(Text, ExpressionsRoundTrip) {
  expectRoundTrip(R"(symbol s0 min 0 hint 3
argument %x: f32[s0, 16]
argument %ids: i64[4]

%0: f32[s0] = prim.compute(body={
  t0 = exp(%x[i0, k0])
  reduce<add>(k0 < 16: mul(t0, t0))
})
%1: f16[4] = prim.compute(body={
  t0 = %ids[i0]
  t1 = check(lt(t0, index(s0)), t0, t0, i64(-1), "index {0} is not below {1}")
  cast<f16>(let(k0 < s0 = t1: max(%0[k0], f32(0.1))))
})
%2: i32[4] = test.epilogue(for(i1 < s0) {
  t0 = if(index<bool>(nonneg(i0 - i1)), acc<f32>, neg(%x[i1, i0]))
  bitcast<i32>(t0)
}, for(i0 < 7) floordiv(i0, 2), {true})
return %1
)");
}

TEST(Text, NestedBlocksRoundTrip) {
  expectRoundTrip(R"(argument %x: f32[2]

%y: f32[2] = higher_order.cond(true, block(%x.1: f32[2]) {
  %z: f32[2] = prim.compute(body={neg(%x.1[i0])})
  return %z
}, block() {
  return
}, [%x])
return %y
)");
}

TEST(Text, APrimitiveLeavesOutItsDefaults) {
  const Graph graph = parse(R"(prim.product(rank=2, tf32=false, method="packed",
      rhs=(dtype=f32, packing=(panel=16, depth_interleave=1), quantization=())) return)");
  EXPECT_EQ(graph.body.nodes[0].as<prim::Product>().rhs.packing.value().panel, 16);
  EXPECT_EQ(print(graph),
            "prim.product(rank=2, rhs=(quantization=(), packing=(panel=16)), method=\"packed\")\n"
            "return\n");
}

TEST(Text, ATemporaryMayServeTwoReductions) {
  const Graph graph = parse(R"(argument %x: f32[8]
    %y: f32[] = prim.compute(body={
      square = mul(%x[k0], %x[k0])
      div(reduce<add>(k0 < 8: square), reduce<max>(k0 < 8: square))
    })
    return %y)");
  const Expr body = graph.body.nodes[0].as<prim::Compute>().body;
  EXPECT_EQ(body->operands[0]->operands[0], body->operands[1]->operands[0]);
  EXPECT_EQ(parse(print(graph)).body.nodes[0].as<prim::Compute>().body, body);
}

TEST(Text, SharedSubexpressionsArePrintedOnce) {
  Graph graph = parse("argument %x: f32[]  %y: f32[] = prim.compute()  return %y");
  Expr x = load(graph.body.parameters[0], DType::F32, {});
  for (int i = 0; i < 100; ++i) x = apply(Op::Add, {x, x});
  graph.body.nodes[0].prim = prim::Compute{x};
  const std::string text = print(graph);
  EXPECT_LT(std::ranges::count(text, '\n'), 110);
  EXPECT_EQ(parse(text).body.nodes[0].as<prim::Compute>().body, x);
}

TEST(Text, LocationsAreComments) {
  Graph graph = parse("test.op() return");
  graph.locations.push_back({.stackTrace = R"(File "/app/model.py", line 41, in forward
    y = self.fc(x)
  File "/lib/site-packages/torch/nn/modules/linear.py", line 9, in forward
    return F.linear(x))"});
  graph.body.nodes[0].location = 0;
  EXPECT_EQ(print(graph), "test.op()  # model.py:41: y = self.fc(x)\nreturn\n");
  EXPECT_EQ(print(parse(print(graph))), "test.op()\nreturn\n");
}

TEST(Text, ErrorsGiveTheLineAndColumn) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\nreturn %x", "2:8: %x is not defined"},
      {"argument %x: f32[s0]", "1:18: s0 is not declared"},
      {"argument %x: f33[]", "1:14: expected a dtype, found 'f33'"},
      {"argument %x: f32[] argument %x: f32[]", "1:29: %x is defined twice"},
      {"op({add(f32(1), i64(1))})", "1:5: add does not take f32 and i64"},
      {"op(min(1))", "1:4: there is no min of 1 sizes"},
      {"op(\"x)", "1:4: the string has no end"},
      {"op({t = neg(t)\n t})", "uses itself"},
      {"op(" + std::string(100000, '['), "nested too deeply"},
      {"prim.sort()", "1:1: there is no primitive prim.sort"},
      {"prim.scan(dim=1)", "1:1: prim.scan has no field 'dim'"},
      {"prim.product(rhs=(packing=(width=16)))", "packing has no field 'width'"},
      {"prim.scan(axis=true)", "'axis' has the wrong type"},
      {"prim.product(method=\"fast\")", "'method' cannot be that"},
      {"op()", "expected 'return', found the end"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT([&] { parse(text); }, ThrowsMessage<UserError>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace aotc::ir
