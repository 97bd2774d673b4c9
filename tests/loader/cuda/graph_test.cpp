// The loader's own CUDA graphs, and calls within a caller's.
#include <random>
#include <thread>

#include "tests/loader/cuda/cuda_fixture.h"

namespace aotc::test {
namespace {

using testing::ElementsAre;
using CudaGraphs = CudaTest;
using CudaCapture = CudaTest;

void expectScaled(const Session& model, const std::vector<Tensor>& inputs, float x, float weight) {
  const Floats y = contentsOf(model.run(inputs)[0]);
  ASSERT_EQ(y.size(), inputs[0].numel());
  for (size_t i = 0; i < y.size(); ++i) ASSERT_EQ(y[i], i % 4 == 0 ? x : x * weight) << i;
}

TEST_F(CudaGraphs, ARecurringCallIsOneLaunch) {
  const auto model = load();
  const auto inputs = rowsOf(1);
  const auto call = [&] { model.run(inputs); };
  EXPECT_EQ(growthOf("captures", call), 0);
  EXPECT_EQ(growthOf("captures", call), 1);
  overwrite(inputs[0], Floats(4, 2));
  EXPECT_EQ(
      growthOf("kernel_launches",
               [&] { EXPECT_THAT(contentsOf(model.run(inputs)[0]), ElementsAre(2, 4, 6, 8)); }),
      0);
  EXPECT_EQ(model.info().graphs, 1);
  EXPECT_EQ(model.info().graphLaunches, 2);
}

TEST_F(CudaGraphs, TheyCanBeWarmedOrTurnedOff) {
  const auto inputs = rowsOf(1);
  const auto warm = load();
  warm.run(inputs, {.warm = true});
  EXPECT_EQ(growthOf("kernel_launches", [&] { warm.run(inputs); }), 0);

  const auto off = load(forCuda(), {.graphs = 0});
  EXPECT_EQ(growthOf("captures",
                     [&] {
                       for (int i = 0; i < 3; ++i) off.run(inputs, {.warm = true});
                     }),
            0);
}

TEST_F(CudaGraphs, AWarmedShapeIsNeverCapturedAgain) {
  const auto model = load();
  const Stream warmed, other;
  // The arena grows from one to the next.
  const Ints sizes = {1, 300, 900};
  for (const int64_t rows : sizes) {
    const auto example = rowsOf(1, rows);
    model.run(example, {.warm = true});
    model.run(example, {.stream = warmed.get(), .warm = true}).wait();
  }
  model.run(rowsOf(1, 5000));

  std::vector<std::vector<Tensor>> inputs;
  std::vector<Outputs> outputs;
  const auto call = [&](int64_t rows, std::optional<void*> stream) {
    const auto x = static_cast<float>(inputs.size());
    outputs.push_back(model.run(inputs.emplace_back(rowsOf(x, rows)), {.stream = stream}));
    outputs.back().wait();
    ASSERT_THAT(contentsOf(outputs.back()[0], 4), ElementsAre(x, 2 * x, 3 * x, 4 * x));
  };
  const auto serve = [&] {
    for (int round = 0; round < 4; ++round) {
      for (const int64_t rows : sizes) {
        EXPECT_EQ(growthOf("graph_launches", [&] { call(rows, {}); }), 1);
        EXPECT_EQ(growthOf("kernel_launches", [&] { call(rows, warmed.get()); }), 2);
        call(rows, other.get());
      }
    }
  };
  EXPECT_EQ(growthOf("captures", serve), 0);
}

TEST_F(CudaGraphs, NewWeightsEndAWarmUp) {
  const auto model = load(forCuda().withParameters());
  const auto inputs = rowsOf(1);
  model.run(inputs, {.warm = true});
  loadTable(model, 5);
  for (int call = 0; call < 2; ++call) expectScaled(model, inputs, 1, 5);
  EXPECT_EQ(growthOf("kernel_launches", [&] { expectScaled(model, inputs, 1, 5); }), 0);
}

TEST_F(CudaGraphs, OneChangeOfAddressesOrWeightsUpdatesTheGraph) {
  const auto model = load(forCuda().withParameters());
  loadTable(model, 2);
  const auto first = rowsOf(1);
  const auto second = rowsOf(3);
  for (int i = 0; i < 3; ++i) expectScaled(model, first, 1, 2);
  const auto change = [&] {
    EXPECT_EQ(growthOf("graph_updates", [&] { expectScaled(model, second, 3, 2); }), 1);
    loadTable(model, 5);
    EXPECT_EQ(growthOf("graph_updates", [&] { expectScaled(model, second, 3, 5); }), 1);
  };
  EXPECT_EQ(growthOf("graph_instantiations", change), 0);
  EXPECT_EQ(growthOf("kernel_launches", [&] { expectScaled(model, second, 3, 5); }), 0);
}

TEST_F(CudaGraphs, StepsThatKeepChangingAreLeftOutUntilTheyStop) {
  const auto model = load(forCuda().withParameters());
  loadTable(model, 2);
  std::vector<std::vector<Tensor>> inputs;
  const auto callAfresh = [&] {
    const auto x = static_cast<float>(inputs.size());
    expectScaled(model, inputs.emplace_back(rowsOf(x)), x, 2);
  };
  for (int i = 0; i < 3; ++i) callAfresh();
  EXPECT_EQ(growthOf("captures", callAfresh), 0);
  EXPECT_EQ(growthOf("graph_launches", callAfresh), 1);
  EXPECT_EQ(growthOf("kernel_launches", callAfresh), 2);

  for (int i = 0; i < 260; ++i) expectScaled(model, inputs[1], 1, 2);
  EXPECT_EQ(growthOf("kernel_launches", [&] { expectScaled(model, inputs[1], 1, 2); }), 0);
}

TEST_F(CudaGraphs, NoMixOfChangesMakesOneStale) {
  const auto model = load(forCuda().withParameters(), {.graphs = 3});
  std::vector<std::vector<Tensor>> inputs;
  for (int i = 0; i < 8; ++i) inputs.push_back(rowsOf(i, 1 + 40 * (i / 2)));
  float weight = 1;
  loadTable(model, weight);
  uint32_t random = 1;
  const auto below = [&](uint32_t limit) {
    return ((random = random * 1664525 + 1013904223) >> 16) % limit;
  };
  for (int call = 0, chosen = 0; call < 400; ++call) {
    if (below(20) == 0) loadTable(model, ++weight);
    if (below(4) == 0) chosen = below(8);
    expectScaled(model, inputs[chosen], chosen, weight);
    ASSERT_LE(model.info().graphs, 3);
  }
  EXPECT_GT(model.info().graphLaunches, 100);
}

TEST_F(CudaGraphs, EverySeedReachesTheKernels) {
  const auto model = load();
  for (const uint64_t seed : {1, 1, 1, 2, 2, 3, 4, 5, 5}) {
    EXPECT_EQ(*model.run({}, {.entry = "seed", .seed = seed})[0].data<uint64_t>(), seed);
  }
}

TEST_F(CudaGraphs, TheCacheIsBoundedAndOneOffShapesDisplaceNothing) {
  const auto model = load(forCuda(), {.graphs = 2});
  const auto kept = rowsOf(1, 60);
  for (int64_t rows = 50; rows < 56; ++rows) model.run(rowsOf(1, rows), {.warm = true});
  model.run(kept, {.warm = true});
  EXPECT_EQ(model.info().graphs, 2);
  // The whole call, what precedes its output, and what lies between the caller's tensors.
  EXPECT_EQ(emulated_cuda_get("live_graph_execs"), 2 * 3);
  for (int64_t rows = 10; rows < 20; ++rows) model.run(rowsOf(1, rows));
  EXPECT_EQ(growthOf("kernel_launches", [&] { model.run(kept); }), 0);
}

TEST_F(CudaGraphs, AFreshOutputLeavesOnlyItsOwnStepOutOfAWarmedGraph) {
  const auto model = load();
  const auto inputs = rowsOf(1);
  std::vector<Outputs> kept;
  kept.push_back(model.run(inputs, {.warm = true}));
  const auto call = [&] { kept.push_back(model.run(inputs)); };
  EXPECT_EQ(growthOf("graph_launches", call), 1);
  EXPECT_EQ(growthOf("kernel_launches", call), 1);
}

TEST_F(CudaGraphs, MoreShapesThanFitAreSeldomCapturedAndAFrequentOneGetsIn) {
  constexpr int kGraphs = 8;
  constexpr int kCalls = 2000;
  const auto model = load(forCuda(), {.graphs = kGraphs});
  std::vector<std::vector<Tensor>> inputs(4 * kGraphs);
  for (int i = 0; i < std::ssize(inputs); ++i) inputs[i] = rowsOf(1, 8 + i);
  std::minstd_rand random;
  const auto serve = [&] {
    for (int call = 0; call < kCalls; ++call) model.run(inputs[random() % inputs.size()]);
  };
  EXPECT_LT(growthOf("captures", serve), kCalls / 50);
  EXPECT_GT(model.info().graphLaunches, kCalls / 5);

  const auto frequent = rowsOf(1, 3);
  for (int call = 0; call < 100; ++call) model.run(frequent);
  EXPECT_EQ(growthOf("kernel_launches", [&] { model.run(frequent); }), 0);
}

TEST_F(CudaGraphs, AnArenaThatGrowsCostsAShapeOneUpdateEachTime) {
  const auto model = load();
  const auto inputs = rowsOf(1);
  const Tensor y = onGpu(Floats(4), {1, 4});
  const auto call = [&] { model.run(inputs, {.outputs = {y}}); };
  for (const int64_t rows : {100, 200, 400}) {
    call();
    model.run(rowsOf(1, rows));
  }
  EXPECT_EQ(growthOf("captures", call), 1);
  EXPECT_EQ(growthOf("kernel_launches", call), 0);
  EXPECT_THAT(contentsOf(y), ElementsAre(1, 2, 3, 4));
}

TEST_F(CudaCapture, AWarmCallNeitherAllocatesNorWaits) {
  const auto model = load();
  const Stream stream;
  const auto inputs = rowsOf(1);
  const Tensor middle = onGpu(Floats(4), {1, 4});
  const Tensor y = onGpu(Floats(4), {1, 4});
  const auto twice = [&] {
    model.run(inputs, {.outputs = {middle}, .stream = stream.get()});
    model.run({middle, inputs[1]}, {.outputs = {y}, .stream = stream.get()});
  };
  twice();
  stream.wait();
  std::shared_ptr<CUgraphExec_st> graph;
  const auto capture = [&] { graph = stream.capture(twice); };
  EXPECT_EQ(growthOf("synchronizations", [&] { EXPECT_EQ(growthOf("allocations", capture), 0); }),
            0);
  overwrite(inputs[0], Floats(4, 2));
  stream.replay(graph);
  EXPECT_THAT(contentsOf(y), ElementsAre(2, 8, 18, 32));
}

TEST_F(CudaCapture, AGraphKeepsWhatItNeedsAndNoLonger) {
  const Stream stream;
  const auto inputs = rowsOf(1);
  const Tensor y = onGpu(Floats(4), {1, 4});
  std::shared_ptr<CUgraphExec_st> graph;
  {
    const auto model = load(forCuda().withParameters());
    graph = stream.capture([&] {
      const Outputs dropped = model.run(inputs, {.stream = stream.get()});
      model.run({dropped[0], inputs[1]}, {.outputs = {y}, .stream = stream.get()});
    });
    loadTable(model, 9);
    model.run(rowsOf(1, 300));
  }
  stream.replay(graph);
  EXPECT_THAT(contentsOf(y), ElementsAre(1, 4, 9, 16));
  graph = nullptr;
  load();
  EXPECT_EQ(emulated_cuda_get("live_modules"), 0);
}

TEST_F(CudaCapture, WaitTellsOfTheLatestReplay) {
  const auto model = load();
  const Stream stream;
  const Tensor ids = onGpu(Ints{1}, {1});
  std::optional<Outputs> out;
  const auto graph = stream.capture([&] {
    out = model.run({ids}, {.entry = "lookup", .stream = stream.get()});
    out->wait();
  });
  overwrite(ids, Ints{12});
  stream.replay(graph);
  expectError(AOTC_BAD_INPUT, "index 12", [&] { out->wait(); });
  overwrite(ids, Ints{4});
  stream.replay(graph);
  out->wait();
  EXPECT_THAT(contentsOf((*out)[0]), ElementsAre(5));
}

TEST_F(CudaCapture, StateAdvancesWithEachReplay) {
  const auto model = load(forCuda(Recipe::stateful()));
  const Stream stream;
  const Tensor x = onGpu(Floats{2}, {1});
  const auto graph = stream.capture([&] { model.run({x}, {.stream = stream.get()}); });
  stream.replay(graph);
  stream.replay(graph);
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(9));
}

TEST_F(CudaCapture, WhatCannotBeCapturedIsRefusedAndLeavesTheCaptureWhole) {
  const auto model = load();
  const Stream stream;
  const Tensor ids = onGpu(Ints{1}, {1});
  const Ints onHost = {1};
  std::optional<Outputs> seeded;
  const auto graph = stream.capture([&] {
    const auto refuses = [&](const char* entry, const std::vector<Tensor>& inputs,
                             const char* why) {
      expectError(AOTC_BAD_INPUT, why,
                  [&] { model.run(inputs, {.entry = entry, .stream = stream.get()}); });
    };
    refuses("prefix", {ids}, "captured in a CUDA graph: a size or a branch");
    refuses("seed", {}, "the same random numbers");
    refuses("lookup", {Tensor::view(onHost.data(), {1})}, "input 'ids' is on the host");
    refuses("launch", {Tensor::scalar<int64_t>(1)}, "output 'output_0' is on the host");
    seeded = model.run({}, {.entry = "seed", .seed = 7, .stream = stream.get()});
  });
  stream.replay(graph);
  EXPECT_THAT(contentsOf<uint64_t>((*seeded)[0]), ElementsAre(7));
}

TEST_F(CudaCapture, OtherThreadsMayLoadAndCallMeanwhile) {
  const Stream stream;
  stream.capture([&] {
    std::thread([&] {
      const auto model = load();
      for (int i = 0; i < 3; ++i) EXPECT_THAT(floatsOf(runOnOnes(model)), ElementsAre(1, 2, 3, 4));
    }).join();
  });
}

}  // namespace
}  // namespace aotc::test
