// Calls that are only enqueued.
#include <barrier>
#include <thread>

#include "tests/loader/cuda/cuda_fixture.h"

namespace aotc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Nothing is done until it is waited for.
struct CudaStreams : CudaTest {
  CudaStreams() { emulated_cuda_set("polls", 1 << 30); }
};

TEST_F(CudaStreams, ACallOnlyEnqueuesAndWaitReports) {
  const auto model = load();
  const Stream stream;
  const Tensor good = onGpu(Ints{1}, {1});
  const Tensor bad = onGpu(Ints{-3}, {1});
  const RunOptions options{.entry = "lookup", .stream = stream.get()};
  std::vector<Outputs> calls;
  const auto enqueue = [&] {
    for (const Tensor& ids : {good, bad, good}) calls.push_back(model.run({ids}, options));
  };
  EXPECT_EQ(growthOf("synchronizations", [&] { EXPECT_EQ(growthOf("kernels_run", enqueue), 0); }),
            0);
  calls[2].wait();
  calls[0].wait();
  for (int again = 0; again < 2; ++again) {
    expectError(AOTC_BAD_INPUT, "index -3 is out of range", [&] { calls[1].wait(); });
  }
  EXPECT_THAT(contentsOf(calls[2][0]), ElementsAre(2));
}

TEST_F(CudaStreams, WithItsOutputsGivenACallNeitherAllocatesNorWaits) {
  const auto model = load();
  const Stream stream;
  const auto inputs = rowsOf(1);
  const Tensor y = onGpu(Floats(4), {1, 4});
  const auto call = [&] { model.run(inputs, {.outputs = {y}, .stream = stream.get()}); };
  call();
  for (const char* counter : {"allocations", "host_allocations", "synchronizations"}) {
    EXPECT_EQ(growthOf(counter, call), 0) << counter;
  }
  stream.wait();
  EXPECT_THAT(contentsOf(y), ElementsAre(1, 2, 3, 4));
}

TEST_F(CudaStreams, TheDefaultStreamsServe) {
  const auto model = load();
  const auto inputs = rowsOf(1);
  for (void* stream : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    const Outputs out = model.run(inputs, {.stream = stream});
    EXPECT_GT(emulated_cuda_get("pending_work"), 0);
    out.wait();
    EXPECT_THAT(contentsOf(out[0]), ElementsAre(1, 2, 3, 4));
  }
}

TEST_F(CudaStreams, ACallThatWaitsFollowsTheDefaultStream) {
  const auto model = load();
  const auto inputs = rowsOf(1);
  const Outputs first = model.run(inputs, {.stream = CU_STREAM_LEGACY});
  EXPECT_THAT(contentsOf(model.run({first[0], inputs[1]})[0]), ElementsAre(1, 4, 9, 16));
}

TEST_F(CudaStreams, HostTensorsAreDoneWithWhenTheCallReturns) {
  const auto model = load();
  const Stream stream;
  Ints ids = {3};
  const RunOptions options{.entry = "lookup", .stream = stream.get()};
  const Outputs good = model.run({Tensor::view(ids.data(), {1})}, options);
  EXPECT_THAT(floatsOf(good[0]), ElementsAre(4));
  ids[0] = 8;
  const Outputs bad = model.run({Tensor::view(ids.data(), {1})}, options);
  expectError(AOTC_BAD_INPUT, "index 8", [&] { bad.wait(); });
}

TEST_F(CudaStreams, OneBadIndexAmongSixteenStreamsFailsOnlyItsOwnCall) {
  constexpr int kThreads = 16;
  constexpr int kRounds = 8;
  emulated_cuda_set("polls", 3);
  const auto model = load();
  std::barrier enqueued(kThreads);
  std::atomic<int> failures = 0;
  const auto serve = [&](int64_t thread) {
    const Stream stream;
    for (int round = 0; round < kRounds; ++round) {
      const bool isBad = thread == round;
      const Tensor ids = onGpu(Ints{thread % 8, isBad ? 100 + round : round}, {2});
      const auto rows = rowsOf(thread);
      const Outputs values = model.run({ids}, {.entry = "lookup", .stream = stream.get()});
      const Outputs y = model.run(rows, {.stream = stream.get()});
      enqueued.arrive_and_wait();
      y.wait();
      EXPECT_THAT(contentsOf(y[0]), ElementsAre(thread, 2 * thread, 3 * thread, 4 * thread));
      if (isBad) {
        expectError(AOTC_BAD_INPUT, "index " + std::to_string(100 + round), [&] { values.wait(); });
        ++failures;
      } else {
        EXPECT_NO_THROW(values.wait());
        EXPECT_THAT(contentsOf(values[0]), ElementsAre(thread % 8 + 1, round + 1));
      }
    }
  };
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) threads.emplace_back(serve, i);
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(failures, kRounds);
  EXPECT_GT(model.info().graphLaunches, 0);
}

TEST_F(CudaStreams, CallsInFlightShareMemoryOnlyWithinAStream) {
  const auto model = load();
  const Stream first;
  const Stream second;
  const auto inputs = rowsOf(1, 64);
  void* freed = model.run(inputs, {.stream = first.get()})[0].bytes();
  const uint64_t scratch = model.info().scratchBytes;
  EXPECT_EQ(model.run(inputs, {.stream = first.get()})[0].bytes(), freed);
  EXPECT_EQ(model.info().scratchBytes, scratch);
  EXPECT_NE(model.run(inputs, {.stream = second.get()})[0].bytes(), freed);
  EXPECT_EQ(model.info().scratchBytes, 2 * scratch);

  first.wait();
  model.run(inputs);
  EXPECT_EQ(model.info().scratchBytes, 2 * scratch);
  second.wait();
}

TEST_F(CudaStreams, MemoryIsFreedOnlyWhenItsWorkIsDone) {
  const Stream stream;
  const auto small = rowsOf(1);
  const auto large = rowsOf(1, 256);
  const auto model = load(forCuda(), {.cacheMib = 0});
  const Outputs first = model.run(small, {.stream = stream.get()});
  model.run(large, {.stream = stream.get()});
  stream.wait();
  EXPECT_THAT(contentsOf(first[0]), ElementsAre(1, 2, 3, 4));
}

TEST_F(CudaStreams, CallsInFlightFinishOnTheOldWeights) {
  const auto model = load(forCuda().withParameters());
  const Stream stream;
  const auto inputs = rowsOf(1);
  std::vector<Outputs> calls;
  for (int value = 1; value <= 4; ++value) {
    loadTable(model, value);
    calls.push_back(model.run(inputs, {.stream = stream.get()}));
  }
  // The three blocks that have been swapped out.
  EXPECT_EQ(growthOf("live_allocations",
                     [&] {
                       for (const Outputs& call : calls) call.wait();
                     }),
            -3);
  for (int value = 1; value <= 4; ++value) {
    EXPECT_THAT(contentsOf(calls[value - 1][0]), ElementsAre(1, value, value, value));
  }
}

TEST_F(CudaStreams, WeightsAreSwappedUnderManyCallers) {
  emulated_cuda_set("polls", 3);
  const auto model = load(forCuda().withParameters());
  loadTable(model, 0);
  const auto serve = [&] {
    const Stream stream;
    const auto inputs = rowsOf(1);
    float latest = 0;
    for (int call = 0; call < 50; ++call) {
      const Outputs out = model.run(inputs, {.stream = stream.get()});
      out.wait();
      const Floats y = contentsOf(out[0]);
      EXPECT_THAT(y, ElementsAre(1, testing::Ge(latest), y[1], y[1]));
      latest = y[1];
    }
  };
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back(serve);
  for (int value = 1; value <= 50; ++value) loadTable(model, value);
  for (std::thread& thread : threads) thread.join();
}

TEST_F(CudaStreams, ACallOutlivesItsModel) {
  const Stream stream;
  const Tensor bad = onGpu(Ints{8}, {1});
  const Outputs out = load().run({bad}, {.entry = "lookup", .stream = stream.get()});
  EXPECT_EQ(emulated_cuda_get("live_modules"), 0);
  expectError(AOTC_BAD_INPUT, "index 8 is out of range", [&] { out.wait(); });
}

TEST_F(CudaStreams, AFailureThatNobodyWaitsForIsLogged) {
  const Stream stream;
  const Tensor bad = onGpu(Ints{8}, {1});
  {
    const auto model = load();
    model.run({bad}, {.entry = "lookup", .stream = stream.get()});
  }
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("nobody waited for it: index 8")));
}

TEST_F(CudaStreams, ALateFailureIsCountedAndOutlivesTheLog) {
  const Stream stream;
  const Tensor bad = onGpu(Ints{8}, {1});
  std::optional<Outputs> ignored;
  {
    const auto model = load();
    const Outputs out = model.run({bad}, {.entry = "lookup", .stream = stream.get()});
    expectError(AOTC_BAD_INPUT, "index 8", [&] { out.wait(); });
    EXPECT_EQ(model.info().errors, 1);
    ignored = model.run({bad}, {.entry = "lookup", .stream = stream.get()});
  }
  testing::internal::CaptureStderr();
  ignored.reset();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("nobody waited for it: index 8"));
}

TEST_F(CudaStreams, ASessionsCallsFollowEachOtherAcrossStreams) {
  const auto model = load(forCuda(Recipe::stateful()));
  const Stream first;
  const Stream second;
  const Tensor x = onGpu(Floats{1}, {1});
  model.run({x}, {.stream = first.get()});
  model.run({x}, {.stream = second.get()});
  EXPECT_EQ(growthOf("kernels_run", [&] { second.wait(); }), 2);
  model.run({x}, {.stream = first.get()});
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(8));
  // A session's state outlasts it while a call is using that.
  model.session().run({x}, {.stream = first.get()});
  first.wait();
}

TEST_F(CudaStreams, ALateFailureTearsTheSessionAndFailsTheCallsBehindIt) {
  const auto model = load(forCuda(Recipe::stateful()));
  const Stream stream;
  const RunOptions options{.stream = stream.get()};
  const Tensor good = onGpu(Floats{1}, {1});
  const Tensor bad = onGpu(Floats{-1}, {1});
  const Outputs before = model.run({good}, options);
  const Outputs failing = model.run({bad}, options);
  const Outputs after = model.run({good}, options);
  expectError(AOTC_BAD_INPUT, "an earlier call failed", [&] { after.wait(); });
  expectError(AOTC_BAD_INPUT, "index 0", [&] { failing.wait(); });
  before.wait();
  expectError(AOTC_BAD_INPUT, "reset the session", [&] { model.run({good}, options); });

  model.reset();
  model.run({bad}, options);
  model.reset();
  model.run({good}, options).wait();
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(6));
}

}  // namespace
}  // namespace aotc::test
