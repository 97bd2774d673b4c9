#include "ir/verify.h"

#include <gmock/gmock.h>

#include "ir/text.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

class Verify : public testing::Test {
 protected:
  static void expectInvalid(const Graph& invalid, const std::string& message) {
    EXPECT_THAT([&] { verify(invalid); },
                testing::ThrowsMessage<InternalError>(testing::HasSubstr(message)));
  }

  Graph graph = parse(R"(
    buffer %x: f32[2, 3] strides[3, 1]
    %y: f32[2, 3] order[1, 0] = aten.neg.default(self=%x)
    %z: f32[2] = prim.compute(body={%y[i0, 0]})
    update %x = %y
    return %z)");
  Value x{0};
  Value y{1};
  Value z{2};
};

TEST_F(Verify, AcceptsAValidGraph) { EXPECT_NO_THROW(verify(graph)); }

TEST_F(Verify, NamesTheNodeThatUsesATensorTooEarly) {
  std::swap(graph.body.nodes[0], graph.body.nodes[1]);
  expectInvalid(graph, "prim.compute giving tensor 2 (%z): tensor 1 (%y) is used before");
}

TEST_F(Verify, RefusesASecondDefinition) {
  graph.body.nodes.push_back(graph.body.nodes[0]);
  expectInvalid(graph, "(%y) is defined twice");
}

TEST_F(Verify, RefusesAnUnknownTensor) {
  graph.body.results[0] = {7};
  expectInvalid(graph, "tensor 7 does not exist");
}

TEST_F(Verify, RefusesALoadOfAnotherDTypeOrRank) {
  graph.body.nodes[1].prim = prim::Compute{load(y, DType::F64, {0, 0})};
  expectInvalid(graph, "loaded as f64 of rank 2");
  graph.body.nodes[1].prim = prim::Compute{load(y, DType::F32, {0})};
  expectInvalid(graph, "loaded as f32 of rank 1");
}

TEST_F(Verify, RefusesAVariableThatEscapedItsBinder) {
  graph.body.nodes[1].prim = prim::Compute{indexValue(Sym::variable(kFirstBoundVariable, 3))};
  expectInvalid(graph, "k0 has no binder");
}

TEST_F(Verify, RefusesLayoutsThatDoNotFitTheRank) {
  graph[y].order = {1, 1};
  expectInvalid(graph, "each dimension once");
  graph[x].traced->strides = {1};
  expectInvalid(graph, "has rank 2, but 1 strides");
}

TEST_F(Verify, RefusesBadUpdates) {
  graph.updates = {{x, z}};
  expectInvalid(graph, "another dtype or rank");
  graph.updates = {{y, y}};
  expectInvalid(graph, "is not an input");
}

TEST_F(Verify, HoldsEachPrimitiveToItsRules) {
  const std::string product =
      "%y: f32[4, 4] = prim.product(extents=[4, 4, 4], rank=2, columns=1, "
      "lhs=(element=for(i2 < 4) {%x[i0, i2]}), rhs=(element=for(i2 < 4) {%x[i2, i1]}), ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"%y: f32[4] = prim.compute()", "it has no body"},
      {"%y: f16[4] = prim.compute(body={%x[i0, 0]})", "it stores f32 to f16"},
      {"%y: f32[4] = prim.compute(body=for(i1 < 4) {%x[i0, i1]})", "i1, which is outside"},
      {"%y: f32[4] = prim.compute(body={acc<f32>})", "its body has no accumulator of f32"},
      {"%y: f32[4], %z: f16[4] = prim.compute(body={%x[i0, 0]})", "2 results instead of 1"},
      {"%y: f32[4, 4] = prim.scatter(base=%x, target={f32(0)}, value={f32(1)})",
       "not a load of its base"},
      {"%y: f32[4] = prim.scan(axis=1, initial={f32(0)}, step={acc<f32>})",
       "its axis does not exist"},
      {"%y: i32[4] = prim.argsort(key={%x[i0, 0]})", "it stores i64 to i32"},
      {product + "batch=[2])", "not all axes of its sums"},
      {product + "accumulator=f64)", "not of its sums' dtype"},
      {"%y: f32[4, 4] = prim.product(extents=[4, 4, 4], rank=2, columns=1, "
       "lhs=(element={%x[i0, 0]}), rhs=(element={%x[0, 0]}, packing=(panel=16)))",
       "its method and its packing disagree"},
      {"%y: f32[4, 4] = prim.product(extents=[4, 4, 4, 2], rank=2, columns=1, "
       "lhs=(element={%x[i0, 0]}), rhs=(element={%x[0, i1]}), method=\"packed\")",
       "its kernel cannot pack such an operand"},
      {product + "window=(stride=[1]))", "its window has another rank"},
      {product + "epilogues=[{cast<f16>(acc<f32>)}, {acc<f32>}])", "no accumulator of f32"},
      {product + "epilogues=[{cast<f16>(acc<f32>)}])", "it stores f16 to f32"},
      {"%y: f32[4] = prim.attention(extents=[4])", "six extents"},
      {"%y: f32[4] = prim.staged()", "it has no stages"},
      {"prim.item(source=%x)", "it does not bind one symbol"},
      {"prim.else()", "it does not follow a prim.if"},
      {"prim.if(condition=1)", "a branch or a loop has no end"},
      {"prim.if(condition=1) prim.else(values=[%x]) prim.end_if()", "0 results instead of 1"},
      {"%y: f32[4] = prim.view(element={neg(%x[i0, 0])})", "its element is not a load"},
      {"prim.write(target=%x)", "a target and a source"},
      {"prim.foreign(operands=[()])", "does not lie in just one place"}};
  EXPECT_NO_THROW(verify(parse("argument %x: f32[4, 4] " + product + "tf32=true) return %y")));
  for (const auto& [node, message] : cases) {
    expectInvalid(parse("argument %x: f32[4, 4] " + node + " return"), message);
  }
}

TEST_F(Verify, ANestedBlockSeesOnlyItsParameters) {
  expectInvalid(parse("argument %x: f32[]  test.op(block() { return %x })  return"),
                "(%x) belongs to another block");
}

}  // namespace
}  // namespace aotc::ir
