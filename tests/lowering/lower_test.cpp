// What the passes make of a graph between them.
#include <gmock/gmock.h>

#include "tests/lowering/lowered.h"

namespace aotc::lowering {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> launches(std::string_view text) { return launchesOf(lowerText(text).run); }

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
  const Expr& epilogue = std::get<ProductKernel>(lowered.run.kernels[0].body).epilogues.at(0);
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
