#include <gmock/gmock.h>

#include "lowering/schedule/memory_plan.h"
#include "tests/lowering/lowered.h"

namespace aotc::lowering {
namespace {

/// Scans cannot be fused, so each of these is stored.
Lowered chainOf(int length) {
  std::string text = "argument %t0: f32[1000]\n";
  for (int i = 1; i <= length; ++i) {
    text += fmt::format("%t{}: f32[1000] = aten.cumsum.default(self=%t{}, dim=0)\n", i, i - 1);
  }
  return lowerText(text + fmt::format("return %t{}", length));
}

TEST(MemoryPlan, ReusesTheArena) {
  EXPECT_EQ(chainOf(20).run.arenaBytes, chainOf(3).run.arenaBytes);
  EXPECT_LT(chainOf(20).run.arenaBytes.hint(), 3 * 4000);
}

TEST(MemoryPlan, CompilesEqualKernelsOnce) { EXPECT_EQ(chainOf(20).run.kernels.size(), 1); }

TEST(VerifyMemory, CatchesBuffersThatOverlap) {
  Schedule schedule = chainOf(4).run;
  for (Buffer& buffer : schedule.buffers) buffer.offset = 0;
  EXPECT_THROW(verifyMemory(schedule), InternalError);
}

TEST(VerifyMemory, CatchesAWriteToAnInput) {
  Schedule schedule = chainOf(4).run;
  std::get<Launch>(schedule.steps.at(2).action).operands[0] = 0;
  EXPECT_THAT([&] { verifyMemory(schedule); },
              testing::ThrowsMessage<InternalError>(testing::HasSubstr("read-only")));
}

TEST(VerifyMemory, CatchesALoopThatOverwritesWhatItsNextIterationReads) {
  const auto launch = [](std::vector<int> operands, int result, std::vector<Binding> reads) {
    return Step{Launch{0, std::move(operands), Value{result}, std::move(reads)}};
  };
  Schedule schedule{.buffers = {{.offset = 0}, {.offset = 64}, {.offset = 128}},
                    .steps = {launch({0}, 0, {}),
                              {Loop{}},
                              {While{}},
                              launch({1, 0}, 1, {{Value{0}, 0}}),
                              launch({2, 1}, 2, {{Value{1}, 1}}),
                              {EndLoop{}}}};
  verifyMemory(schedule);
  schedule.buffers[2].offset = 0;
  EXPECT_THROW(verifyMemory(schedule), InternalError);
}

}  // namespace
}  // namespace aotc::lowering
