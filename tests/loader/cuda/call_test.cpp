// Calls that wait: tensors on either side in any layout, failed checks, state and memory.
#include <numeric>

#include "tests/loader/cuda/cuda_fixture.h"

namespace aotc::test {
namespace {

using testing::ElementsAre;
using CudaCalls = CudaTest;

Floats counting(size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

TEST_F(CudaCalls, HostTensorsAreCopiedBothWays) {
  const auto model = load();
  const Floats x = counting(6);
  const Outputs out = model.run("columns", {Tensor::view(x.data(), {2, 3})});
  EXPECT_EQ(out[0].device(), Device::cpu());
  EXPECT_THAT(floatsOf(out[0]), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(out[1].strides(), ElementsAre(1, 2));

  Floats target(8, 10);
  model.run("add_", {Tensor::view(target.data(), {2, 2}, {4, 2}), Tensor::view(x.data(), {2, 2})});
  EXPECT_THAT(target, ElementsAre(10, 10, 11, 10, 12, 10, 13, 10));
}

TEST_F(CudaCalls, AnyTensorOnTheDeviceKeepsTheOutputsThere) {
  const auto model = load();
  const Floats bias = {10};
  const Outputs out = model.run({onGpu(Floats(4, 1), {1, 4}), Tensor::view(bias.data(), {1})});
  EXPECT_THAT(contentsOf(out[0]), ElementsAre(11, 12, 13, 14));

  Floats onHost(8);
  model.run(rowsOf(2), {.outputs = {Tensor::view(onHost.data(), {1, 4}, {0, 2})}});
  EXPECT_THAT(onHost, ElementsAre(2, 0, 4, 0, 6, 0, 8, 0));
}

TEST_F(CudaCalls, DenseDeviceTensorsAreNotCopied) {
  const auto model = load();
  const auto inputs = rowsOf(2);
  const Tensor y = onGpu(Floats(4), {1, 4}, {}, 16);
  const auto call = [&] { model.run(inputs, {.outputs = {y}}); };
  EXPECT_EQ(growthOf("kernels_run", call), 6);
  EXPECT_EQ(growthOf("copies", call), 0);
  EXPECT_THAT(contentsOf(y), ElementsAre(2, 4, 6, 8));
}

TEST_F(CudaCalls, MisalignedDeviceTensorsAreStoodInFor) {
  const auto model = load();
  for (const size_t offset : {1, 2, 4, 8}) {
    const Tensor y = onGpu(Floats(4), {1, 4}, {}, offset);
    model.run({onGpu(counting(4), {1, 4}, {}, offset), onGpu(Floats{1}, {1}, {}, offset)},
              {.outputs = {y}});
    EXPECT_THAT(contentsOf(y), ElementsAre(1, 3, 7, 13)) << offset;
  }
}

TEST_F(CudaCalls, StridedDeviceTensorsAreStoodInFor) {
  const auto model = load();
  const Tensor target = onGpu(Floats(7, 10), {2, 2}, {2, 4});
  model.run("add_", {target, onGpu(Floats{1, 2}, {2, 2}, {0, 1})});
  EXPECT_THAT(contentsOf(target, 7), ElementsAre(11, 10, 11, 10, 12, 10, 12));

  const Tensor forwards = onGpu(counting(4), {4});
  const Tensor backwards =
      Tensor::view(forwards.data<float>() + 3, {2, 2}, {-2, -1}).on(Device::cuda(0));
  EXPECT_THAT(contentsOf(model.run("columns", {backwards})[0]), ElementsAre(3, 1, 2, 0));
}

TEST_F(CudaCalls, ALayoutMayHaveMoreAxesThanTheCopyKernel) {
  Floats reversed(256);
  for (int i = 0; i < 256; ++i) reversed[i] = __builtin_bitreverse8(i);
  for (const size_t offset : {0, 2}) {
    const Tensor x = onGpu(counting(256), Shape(8, 2), {1, 2, 4, 8, 16, 32, 64, 128}, offset);
    EXPECT_EQ(contentsOf(load().run("flatten", {x})[0]), reversed);
  }
}

TEST_F(CudaCalls, EmptyTensorsNeedNoMemory) {
  const auto model = load();
  const auto empty = [](Shape shape) { return Tensor::view<float>(nullptr, std::move(shape)); };
  EXPECT_THAT(model.run({empty({0, 4}), empty({0})})[0].shape(), ElementsAre(0, 4));
  EXPECT_EQ(model.run({empty({0, 4}).on(Device::cuda(0)), empty({0})})[0].device(),
            Device::cuda(0));
}

TEST_F(CudaCalls, AFailedCheckFailsOnlyItsOwnCall) {
  const auto model = load();
  for (int round = 0; round < 3; ++round) {
    expectError(AOTC_BAD_INPUT, "index 9 is out of range for size 8\n  at model.py:41",
                [&] { model.run("lookup", {onGpu(Ints{1, 9}, {2})}); });
    EXPECT_THAT(contentsOf(model.run("lookup", {onGpu(Ints{1, 7}, {2})})[0]), ElementsAre(2, 8));
  }
  expectError(AOTC_BAD_INPUT, "there may not be 7 rows", [&] { model.run(rowsOf(1, 7)); });
  EXPECT_EQ(model.info().errors, 4);
  EXPECT_THAT(warnings, testing::IsEmpty());
}

TEST_F(CudaCalls, ASizeMayDependOnData) {
  const auto model = load();
  EXPECT_THAT(contentsOf(model.run("prefix", {onGpu(Ints{3, 0}, {2})})[0]), ElementsAre(1, 2, 3));
  expectError(AOTC_BAD_INPUT, "index 1000000 is out of range",
              [&] { model.run("prefix", {onGpu(Ints{1000000, 0}, {2})}); });
}

TEST_F(CudaCalls, TooLargeAGridIsAnErrorAndScalarsComeToTheHost) {
  const auto model = load();
  expectError(AOTC_BAD_INPUT, "the kernel store would need 2147483648 blocks",
              [&] { model.run("launch", {Tensor::scalar(int64_t{1} << 31)}); });
  const Stream stream;
  const Outputs out =
      model.run({Tensor::scalar<int64_t>(2)}, {.entry = "launch", .stream = stream.get()});
  ASSERT_EQ(out[0].device(), Device::cpu());
  EXPECT_EQ(*out[0].data<int64_t>(), 1);
}

TEST_F(CudaCalls, ASteadyCallAllocatesNothing) {
  const auto model = load();
  const auto large = rowsOf(1, 100);
  const auto small = rowsOf(1, 90);
  const auto calls = [&] {
    model.run(large);
    model.run(small);
    runOnOnes(model);
    EXPECT_EQ(*model.run("allocate", {Tensor::scalar<int64_t>(64)})[0].data<int64_t>(), 2);
  };
  calls();
  calls();
  EXPECT_EQ(growthOf("allocations", calls), 0);
  EXPECT_GE(model.info().scratchBytes, 1600);
  EXPECT_GE(model.info().cachedBytes, 1600);
}

TEST_F(CudaCalls, OutgrownMemoryIsFreedAndTheCacheIsBounded) {
  const auto model = load(forCuda(), {.cacheMib = 0});
  for (int64_t bytes = 1 << 10; bytes <= 1 << 20; bytes += bytes / 2) {
    model.run("allocate", {Tensor::scalar(bytes)});
  }
  model.run(rowsOf(1, 100));
  EXPECT_EQ(model.info().cachedBytes, 0);
  // The last call's two blocks, and small change. All those that were taken come to 6 MiB.
  EXPECT_LE(emulated_cuda_get("live_bytes"), (2 << 20) + 4096);
}

TEST_F(CudaCalls, OutputsOutliveTheModel) {
  const Tensor y = load().run(rowsOf(1))[0];
  EXPECT_EQ(emulated_cuda_get("live_modules"), 0);
  EXPECT_EQ(emulated_cuda_get("live_allocations"), 1);
  EXPECT_THAT(contentsOf(y), ElementsAre(1, 2, 3, 4));
}

TEST_F(CudaCalls, StateLivesOnTheDevice) {
  const auto model = load(forCuda(Recipe::stateful()));
  const Session other = model.session();
  model.run({onGpu(Floats{1, 2}, {2})});
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(8));
  EXPECT_THAT(floatsOf(other.read("total")), ElementsAre(5));

  const Floats twenty = {20};
  other.write("total", Tensor::view(twenty.data(), {1}));
  model.write("total", onGpu(Floats{30}, {1}, {}, 2));
  other.run({Tensor::view(twenty.data(), {1})});
  EXPECT_THAT(floatsOf(other.read("total")), ElementsAre(40));
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(30));
  expectError(AOTC_BAD_INPUT, "state 'total' is on cuda:1",
              [&] { model.write("total", onGpu(Floats{1}, {1}, {}, 0, 1)); });
  model.reset();
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(5));
}

TEST_F(CudaCalls, AFailedCheckTearsTheStateAndAGuardDoesNot) {
  const auto model = load(forCuda(Recipe::stateful()));
  const Tensor good = onGpu(Floats{1}, {1});
  expectError(AOTC_BAD_INPUT, "7 rows", [&] { model.run({onGpu(Floats(7), {7})}); });
  model.run({good});
  expectError(AOTC_BAD_INPUT, "index 1", [&] { model.run({onGpu(Floats{1, -1}, {2})}); });
  expectError(AOTC_BAD_INPUT, "reset the session", [&] { model.run({good}); });
  model.write("total", good);
  model.run({good});
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(2));
}

/// Frees nothing until it is destroyed, as a pool for graphs does.
class Pool {
 public:
  aotc_allocator allocator(bool outputsOnly) {
    return {[](void* self, const aotc_tensor* tensor, void* /*stream*/) -> void* {
              size_t bytes = tensor->dtype.bits / 8;
              for (int d = 0; d < tensor->ndim; ++d) bytes *= tensor->shape[d];
              Pool& pool = *static_cast<Pool*>(self);
              if (pool.isEmpty) return nullptr;
              ++pool.lent;
              const std::vector<std::byte> zeros(bytes);
              return pool.blocks.emplace_back(deviceCopyOf(zeros.data(), bytes)).get();
            },
            [](void* self, void* /*data*/, void* /*stream*/) { --static_cast<Pool*>(self)->lent; },
            this, outputsOnly ? 1 : 0};
  }

  std::vector<std::shared_ptr<std::byte>> blocks;
  int lent = 0;
  bool isEmpty = false;
};

TEST_F(CudaCalls, AnAllocatorGivesTheOutputsOrEverything) {
  Pool pool;
  const auto inputs = rowsOf(1);
  const auto model = load(forCuda(), {.allocator = pool.allocator(false)});
  EXPECT_EQ(growthOf("allocations",
                     [&] {
                       const Tensor y = model.run(inputs)[0];
                       EXPECT_THAT(contentsOf(y), ElementsAre(1, 2, 3, 4));
                       EXPECT_EQ(y.bytes(), pool.blocks.back().get());
                       EXPECT_EQ(pool.lent, 1);
                     }),
            0);
  EXPECT_EQ(pool.lent, 0);
  EXPECT_EQ(model.info().scratchBytes + model.info().cachedBytes, 0);

  pool.blocks.clear();
  model.run(inputs, {.allocator = pool.allocator(true)});
  EXPECT_EQ(pool.blocks.size(), 1);
  pool.isEmpty = true;
  expectError(AOTC_OUT_OF_MEMORY, "the allocator cannot give", [&] { model.run(inputs); });
}

TEST_F(CudaCalls, ACapturedCallTakesAllItsMemoryFromAnAllocator) {
  Pool pool;
  const auto model = load(forCuda(), {.allocator = pool.allocator(true)});
  const Stream stream;
  const auto inputs = rowsOf(1);
  std::optional<Outputs> out;
  std::shared_ptr<CUgraphExec_st> graph;
  const auto call = [&] { out = model.run(inputs, {.stream = stream.get()}); };
  EXPECT_EQ(growthOf("allocations", [&] { graph = stream.capture(call); }), 0);
  stream.replay(graph);
  EXPECT_THAT(contentsOf((*out)[0]), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(pool.lent, 1);
}

}  // namespace
}  // namespace aotc::test
