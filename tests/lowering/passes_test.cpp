#include "lowering/passes/passes.h"

#include <gmock/gmock.h>

#include "tests/lowering/lowered.h"

namespace aotc::lowering {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string after(void (*pass)(Graph&), std::string_view text) {
  Graph graph = ir::parse(text);
  pass(graph);
  simplify(graph);
  return print(graph);
}

std::string normalized(std::string_view text) { return print(ir::parse(text)); }

std::vector<std::string> launches(std::string_view text) { return launchesOf(lowerText(text).run); }

TEST(Simplify, MergesEqualNodesAndDropsUnusedOnes) {
  EXPECT_EQ(after(simplify, R"(
    argument %x: f32[4]
    %a: f32[4] = prim.compute(body={exp(%x[i0])})
    %b: f32[4] = prim.compute(body={exp(%x[i0])})
    %unused: f32[4] = prim.compute(body={log(%x[i0])})
    %y: f32[4] = prim.compute(body={add(%a[i0], %b[i0])})
    return %y)"),
            normalized(R"(
    argument %x: f32[4]
    %a: f32[4] = prim.compute(body={exp(%x[i0])})
    %y: f32[4] = prim.compute(body={add(%a[i0], %a[i0])})
    return %y)"));
}

TEST(Simplify, KeepsEqualResultsApart) {
  constexpr const char* kText = R"(
    argument %x: f32[4]
    %a: f32[4] = prim.compute(body={exp(%x[i0])})
    %b: f32[4] = prim.compute(body={exp(%x[i0])})
    return %a, %b)";
  EXPECT_EQ(after(simplify, kText), normalized(kText));
}

TEST(Simplify, DoesNotReuseWhatOnlyOneBranchComputes) {
  constexpr const char* kText = R"(
    symbol s0 min 0
    argument %x: f32[s0]
    prim.if(condition=bool(nonneg(s0 - 4)))
    %a: f32[s0] = prim.compute(body={exp(%x[i0])})
    prim.else(values=[%a], sizes=[])
    %b: f32[s0] = prim.compute(body={exp(%x[i0])})
    %y: f32[s0] = prim.end_if(values=[%b], sizes=[])
    return %y)";
  EXPECT_EQ(after(simplify, kText), normalized(kText));
}

TEST(RecoverWrites, LeavesAChoiceThatUpdatesNothing) {
  const std::string text = R"(
    argument %x: f32[8, 4]
    %y: f32[8, 4] = prim.compute(body={select(index<bool>(iszero(i0 - 3)), f32(1), %x[i0, i1])})
  )";
  EXPECT_EQ(after(recoverWrites, text + "return %y"), normalized(text + "return %y"));
  EXPECT_THAT(after(recoverWrites, text + "update %x = %y\nreturn"),
              HasSubstr("prim.scatter(base=%x, extents=[1, 4]"));
}

TEST(Fusion, MakesOneKernelOfANormAndItsNeighbours) {
  EXPECT_THAT(launches(R"(
    argument %x: f32[8, 64]
    %a: f32[8, 64] = aten.layer_norm.default(input=%x, normalized_shape=[64])
    %y: f32[8, 64] = aten.tanh.default(self=%a)
    return %y)"),
              ElementsAre("reduce"));
}

TEST(Fusion, StoresWhatABroadcastWouldRecompute) {
  EXPECT_THAT(launches(R"(
    argument %x: f32[8, 64]
    argument %row: f32[64]
    %a: f32[64] = aten.exp.default(self=%row)
    %y: f32[8, 64] = aten.mul.Tensor(self=%x, other=%a)
    return %y)"),
              ElementsAre("loop", "loop"));
}

TEST(Fusion, StoresWhatTwoLookupsRead) {
  EXPECT_THAT(launches(R"(
    argument %x: f32[64]
    argument %first: i64[64]
    argument %second: i64[64]
    %a: f32[64] = aten.exp.default(self=%x)
    %b: f32[64] = aten.index_select.default(self=%a, dim=0, index=%first)
    %c: f32[64] = aten.index_select.default(self=%a, dim=0, index=%second)
    %y: f32[64] = aten.add.Tensor(self=%b, other=%c)
    return %y)"),
              ElementsAre("loop", "loop"));
}

constexpr const char* kLinear = R"(
    parameter %w: f32[64, 64] strides[64, 1]
    parameter %b: f32[64] strides[1]
    argument %x: f32[8, 64]
    %a: f32[8, 64] = aten.linear.default(input=%x, weight=%w, bias=%b)
)";

TEST(Fusion, GivesAProductItsBiasActivationAndResidual) {
  const Lowered lowered = lowerText(std::string(kLinear) + R"(
    %c: f32[8, 64] = aten.gelu.default(self=%a)
    %y: f32[8, 64] = aten.add.Tensor(self=%c, other=%x)
    return %y)");
  EXPECT_THAT(launchesOf(lowered.run), ElementsAre("gemm"));
  EXPECT_THAT(launchesOf(lowered.prepare.schedule), ElementsAre("loop"));
}

TEST(Fusion, GivesANormTheSquaresOfAProductThatIsStoredAnyway) {
  EXPECT_THAT(launches(std::string(kLinear) + R"(
    %squares: f32[8, 64] = aten.mul.Tensor(self=%a, other=%a)
    %mean: f32[8, 1] = aten.mean.dim(self=%squares, dim=[1], keepdim=true)
    %y: f32[8, 64] = aten.div.Tensor(self=%a, other=%mean)
    return %y)"),
              ElementsAre("gemm", "reduce"));
}

TEST(Fusion, DeclinesAnEpilogueThatReadsAcrossTheProduct) {
  EXPECT_THAT(launches(std::string(kLinear) + R"(
    %c: f32[8, 64] = aten.flip.default(self=%a, dims=[1])
    %y: f32[8, 64] = aten.add.Tensor(self=%a, other=%c)
    return %y)"),
              ElementsAre("gemm", "loop"));
}

TEST(FoldScales, LeavesNothingOfBatchNormButABias) {
  const Lowered lowered = lowerText(R"(
    parameter %w: f32[16, 8, 1, 1] strides[8, 1, 1, 1]
    buffer %mean: f32[16] strides[1]
    buffer %variance: f32[16] strides[1]
    argument %x: f32[1, 8, 5, 5] strides[200, 1, 40, 8]
    %a: f32[1, 16, 5, 5] = aten.conv2d.default(input=%x, weight=%w)
    %y: f32[1, 16, 5, 5] strides[400, 1, 80, 16] = aten.batch_norm.default(
        input=%a, weight=none, bias=none, running_mean=%mean, running_var=%variance,
        training=false, momentum=0.1, eps=0.001, cudnn_enabled=false)
    return %y)");
  ASSERT_THAT(launchesOf(lowered.run), ElementsAre("gemm"));
  const Expr& epilogue = std::get<GemmKernel>(lowered.run.kernels[0].body).epilogue;
  EXPECT_THAT(ir::print(epilogue), testing::Not(HasSubstr("mul")));
}

TEST(Decompose, ListsEveryOperatorThatItRefuses) {
  EXPECT_THAT(
      [] {
        lowerText(R"(
    argument %x: f32[4]
    %a: f32[4] = mylib.first.default(self=%x)
    %y: f32[4] = mylib.second.default(self=%a)
    return %y)");
      },
      testing::ThrowsMessage<UserError>(
          testing::AllOf(HasSubstr("mylib.first"), HasSubstr("mylib.second"))));
}

}  // namespace
}  // namespace aotc::lowering
