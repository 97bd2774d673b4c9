// Calls through the C++ wrapper: arguments, layouts, failures, outputs and state.
#include <numeric>
#include <thread>

#include "tests/loader/fixture.h"

namespace aotc::test {
namespace {

using testing::ElementsAre;

class Calls : public ArtifactTest {
 protected:
  Calls() { std::iota(data.begin(), data.end(), 0.0F); }

  /// A read-only view of 0, 1, 2 and so on.
  Tensor counting(Shape shape, Shape strides = {}, int offset = 0) const {
    return Tensor::view(data.data() + offset, std::move(shape), std::move(strides));
  }
  void expectRefused(const std::string& text, std::initializer_list<Argument> inputs,
                     const RunOptions& options = {}) {
    expectError(AOTC_BAD_INPUT, text, [&] { model.run(inputs, options); });
  }

  Floats data = Floats(64);
  CompiledArtifact model = load();
};

TEST_F(Calls, TakeTensorsByPositionOrName) {
  const Floats expected = {0, 2, 6, 12, 5, 11, 19, 29};
  EXPECT_EQ(floatsOf(model.run({counting({2, 4}), counting({2})})[0]), expected);
  EXPECT_EQ(floatsOf(model.run(std::vector{counting({2, 4}), counting({2})})["y"]), expected);
  const Outputs named = model.run({{"extra.bias", counting({2})}, {"x", counting({2, 4})}});
  EXPECT_EQ(floatsOf(named["output_0"]), expected);
  EXPECT_THAT(named[0].shape(), ElementsAre(2, 4));
  expectError(AOTC_BAD_INPUT, "no output 'z'; the outputs are 'y'", [&] { named["z"]; });
  expectError(AOTC_BAD_INPUT, "holds float32, not int64", [&] { named[0].data<int64_t>(); });
}

TEST_F(Calls, StopWhenCancelledOrLate) {
  const std::vector inputs = {counting({2, 4}), counting({2})};
  std::atomic<bool> cancelled = true;
  expectError(AOTC_CANCELLED, "cancelled", [&] { model.run(inputs, {.cancelled = &cancelled}); });
  const auto now = std::chrono::steady_clock::now();
  expectError(AOTC_DEADLINE_EXCEEDED, "deadline", [&] { model.run(inputs, {.deadline = now}); });
  cancelled = false;
  const RunOptions patient{.cancelled = &cancelled, .deadline = now + std::chrono::hours(1)};
  EXPECT_EQ(floatsOf(model.run(inputs, patient)[0]), floatsOf(model.run(inputs)[0]));
}

TEST_F(Calls, ReportTheSignature) {
  ASSERT_EQ(model.inputs().size(), 2U);
  EXPECT_EQ(model.inputs()[1].name, "extra.bias");
  EXPECT_THAT(model.inputs()[0].minShape, ElementsAre(0, 4));
  EXPECT_THAT(model.outputs()[0].exampleShape, ElementsAre(2, 4));
  EXPECT_TRUE(model.entry("add_").inputs[0].written);
  EXPECT_TRUE(model.entry("allocate").inputs[0].scalar);
  EXPECT_THAT(model.entry("columns").inputs[0].order, ElementsAre(1, 0));
}

TEST_F(Calls, NameTheInputThatIsMissingOrUnknown) {
  const Tensor x = counting({2, 4});
  expectRefused("input 'extra.bias' is missing: expected float32[s0]", {x});
  expectRefused("expected 2 inputs ('x', 'extra.bias'), got 3", {x, x, x});
  expectRefused("no input 'bias'; the inputs are 'x', 'extra.bias'", {x, {"bias", x}});
  expectRefused("input 'x' is given twice", {x, {"x", x}});
  expectRefused("'mode' was fixed at \"fast\" by the export", {x, {"mode", x}});
  expectRefused("no entry point 'backward'", {x}, {.entry = "backward"});
}

TEST_F(Calls, SayWhatWasExpectedAndWhatCame) {
  const Tensor bias = counting({2});
  expectRefused("input 'x': expected float32[s0, 4], got int32[2, 4]",
                {Tensor::view(data.data(), DType::Int32, {2, 4}), bias});
  expectRefused("input 'x': expected float32[s0, 4], got float32[8]", {counting({8}), bias});
  expectRefused("got float32[2, 5]; dimension 1 must be 4", {counting({2, 5}), bias});
  expectRefused("dimension 0 must be between 0 and 1048576",
                {counting({1 << 21, 4}, {0, 0}), bias});
  expectRefused("got float32[2]; dimension 0 must equal dimension 0 of 'x', which is 3",
                {counting({3, 4}), bias});
  expectRefused("negative size", {counting({-2, 4}), bias});
  expectRefused("too many elements", {counting({INT64_MAX, 4}), bias});
  expectRefused("null pointer", {Tensor::view<float>(nullptr, {2, 4}), bias});
}

TEST_F(Calls, ExplainAFailedGuardWithTheShapes) {
  expectRefused("there may not be 7 rows\n  input 'x': expected float32[s0, 4], got float32[7, 4]",
                {counting({7, 4}), counting({7})});
}

TEST_F(Calls, ExplainAFailedCheckWithItsSourceAndCarryOn) {
  std::vector<int64_t> ids(5000, 1);
  ids[4321] = 99;
  expectRefused("index 99 is out of range for size 8\n  at model.py:41: y = table[ids]",
                {Tensor::view(ids.data(), {5000})}, {.entry = "lookup"});
  EXPECT_THAT(floatsOf(model.run("lookup", {Tensor::view(ids.data(), {2})})[0]), ElementsAre(2, 2));
  EXPECT_EQ(model.info().calls, 2U);
  EXPECT_EQ(model.info().errors, 1U);
}

TEST_F(Calls, AcceptAnyStrides) {
  const auto run = [&](const Tensor& x) { return floatsOf(model.run({x, counting({2}, {0})})[0]); };
  EXPECT_THAT(run(counting({2, 4}, {1, 2})), ElementsAre(0, 4, 12, 24, 1, 6, 15, 28));
  EXPECT_THAT(run(counting({2, 4}, {0, 1})), ElementsAre(0, 2, 6, 12, 0, 2, 6, 12));
  EXPECT_THAT(run(counting({2, 4}, {-4, -1}, 7)), ElementsAre(7, 12, 15, 16, 3, 4, 3, 0));
}

TEST_F(Calls, AcceptMisalignedAndEmptyTensors) {
  std::vector<char> bytes(1 + 4 * sizeof(float));
  std::memcpy(&bytes[1], data.data(), 4 * sizeof(float));
  const Tensor misaligned = Tensor::view(&bytes[1], DType::Float32, {1, 4});
  EXPECT_THAT(floatsOf(model.run({misaligned, counting({1})})[0]), ElementsAre(0, 2, 6, 12));
  EXPECT_THAT(runOnOnes(model, 0).shape(), ElementsAre(0, 4));
}

TEST_F(Calls, FollowEachPortsOrderOfDimensions) {
  const Outputs outputs = model.run("columns", {counting({2, 3})});
  EXPECT_THAT(floatsOf(outputs["flat"]), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(outputs["same"].strides(), ElementsAre(1, 2));
  EXPECT_FALSE(outputs["same"].contiguous());
}

TEST_F(Calls, WriteToInputsInAnyLayout) {
  Floats target(8, 10);
  model.run("add_", {Tensor::view(target.data(), {2, 2}), counting({2, 2})});
  EXPECT_THAT(target, ElementsAre(10, 11, 12, 13, 10, 10, 10, 10));
  model.run("add_", {Tensor::view(target.data() + 1, {2, 2}, {2, 4}), counting({2, 2})});
  EXPECT_THAT(target, ElementsAre(10, 11, 12, 15, 10, 11, 10, 13));
}

TEST_F(Calls, RefuseWritesToConstOrSharedMemory) {
  const RunOptions add{.entry = "add_"};
  const Tensor source = counting({2, 2}, {}, 3);
  expectRefused("writes to input 'target', but it is read-only", {counting({2, 2}), source}, add);
  expectRefused("it overlaps input 'source'", {Tensor::view(data.data(), {2, 2}), source}, add);
  expectRefused("its elements share memory", {Tensor::view(&data[9], {2, 2}, {1, 1}), source}, add);

  model.run({Tensor::view(data.data(), {2, 2}, {4, 1}), counting({2, 2}, {4, 1}, 2)}, add);
  EXPECT_THAT(Floats(data.data(), &data[8]), ElementsAre(2, 4, 2, 3, 10, 12, 6, 7));
}

TEST_F(Calls, FillTheCallersMemoryInAnyLayout) {
  Floats rowMajor(6);
  const Outputs outputs =
      model.run({counting({2, 3})},
                {.entry = "columns", .outputs = {{"same", Tensor::view(rowMajor.data(), {2, 3})}}});
  EXPECT_THAT(rowMajor, ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(outputs["same"].data<float>(), rowMajor.data());
  EXPECT_EQ(outputs["flat"].numel(), 6);
}

TEST_F(Calls, RefuseUnsuitableMemoryForOutputs) {
  const auto expectUnsuitable = [&](const std::string& text, const Argument& output) {
    expectRefused(text, {counting({2, 4}), counting({2})}, {.outputs = {output}});
  };
  expectUnsuitable("output 'y': expected float32[2, 4], got float32[3, 4]",
                   Tensor::view(&data[32], {3, 4}));
  expectUnsuitable("got int32[2, 4]", Tensor::view(&data[32], DType::Int32, {2, 4}));
  expectUnsuitable("it overlaps input 'x'", Tensor::view(&data[7], {2, 4}));
  expectUnsuitable("it is read-only", counting({2, 4}, {}, 32));
  expectUnsuitable("no output 'z'", {"z", Tensor::view(&data[32], {2, 4})});
}

TEST_F(Calls, GetAFreshSeedUnlessOneIsGiven) {
  const auto seedOf = [&](std::optional<uint64_t> seed) {
    return *model.run({}, {.entry = "seed", .seed = seed})[0].data<uint64_t>();
  };
  EXPECT_EQ(seedOf(0), 0U);
  EXPECT_EQ(seedOf(42), 42U);
  EXPECT_NE(seedOf({}), seedOf({}));
}

TEST_F(Calls, GetAlignedTemporariesOrAnError) {
  for (const int64_t bytes : {0, 3, 1 << 20}) {
    EXPECT_EQ(*model.run("allocate", {Tensor::scalar(bytes)})[0].data<int64_t>(), 0);
  }
  expectError(AOTC_OUT_OF_MEMORY, "cannot allocate",
              [&] { model.run("allocate", {Tensor::scalar(int64_t{1} << 62)}); });
}

TEST_F(Calls, RunOnTheHostsThreadsIfItHasAny) {
  int loops = 0;
  const auto backwards = [](void* context, aotc_task task, const void* closure, int64_t count) {
    ++*static_cast<int*>(context);
    while (count-- > 0) task(closure, count, count + 1);
  };
  model = load(Recipe::stateless(), {.parallelFor = backwards, .parallelContext = &loops});
  EXPECT_THAT(floatsOf(runOnOnes(model, 2)), ElementsAre(1, 2, 3, 4, 1, 2, 3, 4));
  EXPECT_EQ(loops, 2);
  EXPECT_EQ(model.info().threads, 0);
}

class Sessions : public ArtifactTest {
 protected:
  static void add(const Session& session, const Floats& values) {
    session.run({Tensor::view(values.data(), {std::ssize(values)})});
  }
  static float total(const Session& session) { return *session.read("total").data<float>(); }

  CompiledArtifact model = load(Recipe::stateful());
};

TEST_F(Sessions, OwnTheirState) {
  add(model, {1});
  const Session other = model.session();
  add(other, {10, 20});
  add(model, {2});
  EXPECT_EQ(total(model), 8);
  EXPECT_EQ(total(other), 35);
  other.reset();
  EXPECT_EQ(total(other), 5);
  EXPECT_EQ(total(model), 8);
}

TEST_F(Sessions, CheckWhatIsWrittenToTheirState) {
  const Floats values = {100, 200};
  model.write("total", Tensor::view(values.data(), {1}));
  EXPECT_EQ(total(model), 100);
  expectError(AOTC_BAD_INPUT, "state 'total': expected float32[1], got float32[2]",
              [&] { model.write("total", Tensor::view(values.data(), {2})); });
  expectError(AOTC_BAD_INPUT, "no state 'sum'; the model has 'total'", [&] { model.read("sum"); });
  EXPECT_EQ(model.state().at(0).name, "total");
}

TEST_F(Sessions, SurviveAGuardButNotAFailureMidway) {
  expectError(AOTC_BAD_INPUT, "7 rows", [&] { add(model, Floats(7)); });
  expectError(AOTC_BAD_INPUT, "is missing", [&] { model.run({}); });
  expectError(AOTC_BAD_INPUT, "index 1", [&] { add(model, {1, -1}); });
  expectError(AOTC_BAD_INPUT, "reset the session", [&] { add(model, {1}); });
  add(model.session(), {1});
  model.reset();
  add(model, {1});
  EXPECT_EQ(total(model), 6);
}

TEST_F(Sessions, TakeOneCallAtATime) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([&] {
      for (int call = 0; call < 100; ++call) add(model, Floats(1000, 1));
    });
  }
  threads.clear();
  EXPECT_EQ(total(model), 800005);
}

TEST_F(Calls, AnAllocatorGivesEverythingAndNothingIsKept) {
  struct Counts {
    int live = 0;
    int peak = 0;
    size_t skew = 0;
  } counts;
  aotc_allocator allocator{
      [](void* context, const aotc_tensor* /*tensor*/, void* /*stream*/) -> void* {
        Counts& own = *static_cast<Counts*>(context);
        own.peak = std::max(own.peak, ++own.live);
        return static_cast<char*>(std::aligned_alloc(64, 256)) + own.skew;
      },
      [](void* context, void* memory, void* /*stream*/) {
        Counts& own = *static_cast<Counts*>(context);
        --own.live;
        std::free(static_cast<char*>(memory) - own.skew);
      },
      &counts};
  const auto model = load(Recipe::stateless(), {.allocator = allocator});
  const Floats bias = {0, 0};
  const std::vector<Tensor> inputs = {Tensor::view(data.data(), {2, 4}, {1, 2}),
                                      Tensor::view(bias.data(), {2})};
  {
    const Tensor y = model.run(inputs)[0];
    EXPECT_THAT(floatsOf(y), ElementsAre(0, 4, 12, 24, 1, 6, 15, 28));
    EXPECT_EQ(counts.peak, 3);  // A dense copy of x, the arena and y.
    EXPECT_EQ(counts.live, 1);
  }
  EXPECT_EQ(counts.live, 0);
  EXPECT_EQ(model.info().scratchBytes, 0);

  counts.peak = 0;
  allocator.outputs_only = 1;
  model.run(inputs, {.allocator = allocator});
  EXPECT_EQ(counts.peak, 1);
  counts.skew = 16;
  expectError(AOTC_BAD_INPUT, "not aligned to 64 bytes", [&] { model.run(inputs); });
  EXPECT_EQ(counts.live, 0);
  allocator.deallocate = nullptr;
  expectError(AOTC_BAD_INPUT, "needs both", [&] { model.run(inputs, {.allocator = allocator}); });
}

TEST_F(Calls, AStreamIsRefused) {
  expectError(AOTC_BAD_INPUT, "takes no stream",
              [&] { load().run({}, {.entry = "seed", .stream = nullptr}); });
}

}  // namespace
}  // namespace aotc::test
