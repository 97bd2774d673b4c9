#include <gmock/gmock.h>

#include "tests/lowering/lowered.h"

namespace aotc::lowering {
namespace {

using testing::ElementsAre;

/// For each launch, the name of the imported tensor that its result equals, or nothing. Each node
/// has a location of its own, as those of an archive do.
std::vector<std::string> resultsOf(std::string_view text) {
  Graph graph = ir::parse(text);
  for (Node& node : graph.body.nodes) {
    node.location = static_cast<int>(graph.locations.size());
    graph.locations.emplace_back();
  }
  const Lowered lowered = std::move(lower({{.graph = graph, .observe = [](auto&&...) {}}}, {})[0]);
  std::vector<std::string> names;
  for (const Step& step : lowered.run.steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    if (launch == nullptr) continue;
    const int imported = lowered.graph[launch->place].imported;
    names.push_back(imported < 0 ? "" : graph[Value{imported}].name);
  }
  return names;
}

TEST(Shares, AFusedLaunchGivesItsLastNode) {
  EXPECT_THAT(resultsOf(R"(
    argument %x: f32[4, 8]
    %a: f32[4, 8] = aten.exp.default(self=%x)
    %b: f32[4, 8] = aten.sin.default(self=%a)
    return %b)"),
              ElementsAre("b"));
}

TEST(Shares, AnInPlaceOperatorGivesItsOwnResult) {
  EXPECT_THAT(resultsOf(R"(
    argument %x: f32[4, 8]
    %a: f32[4, 8] = aten.exp.default(self=%x)
    %b: f32[4, 8] = aten.relu_.default(self=%a)
    return %b)"),
              ElementsAre("b"));
}

TEST(Shares, AProductIsFollowedThroughReshapesButNotTransposes) {
  EXPECT_THAT(resultsOf(R"(
    parameter %w: f32[32, 16] strides[16, 1] as "w"
    argument %x: f32[2, 4, 16]
    %a: f32[2, 4, 32] = aten.linear.default(input=%x, weight=%w)
    %b: f32[8, 32] = aten.view.default(self=%a, size=[8, 32])
    %c: f32[32, 8] = aten.t.default(self=%b)
    return %c)"),
              ElementsAre("a", "c"));
}

TEST(Shares, ACopyTakenAfterAWriteIsNotTheValueBeforeIt) {
  EXPECT_THAT(resultsOf(R"(
    argument %x: f32[4, 8]
    %a: f32[4, 8] = aten.exp.default(self=%x)
    %b: f32[8, 4] = aten.t.default(self=%a)
    %c: f32[4, 8] = aten.relu_.default(self=%a)
    return %b)"),
              ElementsAre(""));
}

TEST(Shares, WhatALoweringHasYetToFinishIsNotItsResult) {
  EXPECT_THAT(resultsOf(R"(
    argument %x: f32[4, 4]
    %a: f32[4, 4] = aten.slice_scatter.default(self=%x, src=%x)
    return %a)"),
              testing::Each(""));
}

}  // namespace
}  // namespace aotc::lowering
