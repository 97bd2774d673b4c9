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
  graph.body.nodes[1].set("body", {load(y, DType::F64, {0, 0})});
  expectInvalid(graph, "loaded as f64 of rank 2");
  graph.body.nodes[1].set("body", {load(y, DType::F32, {0})});
  expectInvalid(graph, "loaded as f32 of rank 1");
}

TEST_F(Verify, RefusesAVariableThatEscapedItsBinder) {
  graph.body.nodes[1].set("body", {indexValue(Sym::variable(kFirstBoundVariable, 3))});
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

TEST_F(Verify, ANestedBlockSeesOnlyItsParameters) {
  expectInvalid(parse("argument %x: f32[]  test.op(block() { return %x })  return"),
                "(%x) belongs to another block");
}

}  // namespace
}  // namespace aotc::ir
