// Finding a driver, a device and code for it, and running out of memory.
#include <cstdlib>

#include "tests/loader/cuda/cuda_fixture.h"

namespace aotc::test {
namespace {

using testing::ElementsAre;
using CudaLoading = CudaTest;

TEST_F(CudaLoading, AMissingDriverIsNamed) {
  setenv("AOTC_CUDA_DRIVER", "", 1);
  expectError(AOTC_DEVICE, "there is no NVIDIA driver (AOTC_CUDA_DRIVER is empty)",
              [&] { load(); });
  setenv("AOTC_CUDA_DRIVER", (directory / "libcuda.so.1").c_str(), 1);
  expectError(AOTC_DEVICE, "libcuda.so.1: cannot open", [&] { load(); });
  setenv("AOTC_CUDA_DRIVER", AOTC_TEST_MODEL, 1);
  expectError(AOTC_DEVICE, "has no function cuInit", [&] { load(); });
}

TEST_F(CudaLoading, ADriverThatCannotServeSaysWhy) {
  const auto expectWith = [&](const char* setting, int value, aotc_code code, const char* text) {
    emulated_cuda_set(setting, value);
    expectError(code, text, [&] { load(); });
    expectNothingAlive();
    emulated_cuda_reset();
  };
  expectWith("init_error", CUDA_ERROR_STUB_LIBRARY, AOTC_DEVICE, "toolkit's stub");
  expectWith("init_error", CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, AOTC_DEVICE, "cannot start");
  expectWith("devices", 0, AOTC_DEVICE, "finds no GPU");
  expectWith("driver_version", 11080, AOTC_DEVICE, "too old: it supports CUDA 11.8");
  expectWith("capability", 75, AOTC_INCOMPATIBLE, "sm_75); aotc needs a GPU of sm_80");
}

TEST_F(CudaLoading, TheBestCubinIsChosenOrElseThePtx) {
  for (const auto& [capability, target] : std::vector<std::pair<int, std::string>>{{80, "sm_80"},
                                                                                   {86, "sm_86"},
                                                                                   {89, "sm_86"},
                                                                                   {90, "sm_90"},
                                                                                   {100, "ptx"},
                                                                                   {120, "ptx"}}) {
    emulated_cuda_set("capability", capability);
    EXPECT_EQ(growthOf("cubins_loaded", [&] { EXPECT_EQ(load().info().deviceTarget, target); }),
              target == "ptx" ? 0 : 1);
  }
}

TEST_F(CudaLoading, ThePtxServesWhenTheDriverRejectsACubin) {
  emulated_cuda_set("capability", 90);
  emulated_cuda_set("rejects_images", 1);
  const auto model = load();
  EXPECT_EQ(model.info().deviceTarget, "ptx");
  EXPECT_THAT(floatsOf(runOnOnes(model)), ElementsAre(1, 2, 3, 4));
}

TEST_F(CudaLoading, CompilingThePtxIsLoggedOnceWithWhatWouldAvoidIt) {
  for (const auto& [capability, help] :
       {std::pair(103, "with --target sm_100"), std::pair(130, "has no --target for it")}) {
    emulated_cuda_set("capability", capability);
    ptxWarnings.clear();
    runOnOnes(load());
    EXPECT_THAT(ptxWarnings, ElementsAre(testing::HasSubstr(help)));
  }
  emulated_cuda_set("capability", 90);
  ptxWarnings.clear();
  load();
  EXPECT_THAT(ptxWarnings, testing::IsEmpty());
}

TEST_F(CudaLoading, WithNoLogWarningsGoToStandardError) {
  setenv("AOTC_CUDNN", "", 1);
  testing::internal::CaptureStderr();
  ArtifactTest::load(forCuda(), {});
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("aotc: warning: cuDNN cannot be used"));
}

TEST_F(CudaLoading, NoCodeThatTheDriverTakesIsAnError) {
  emulated_cuda_set("rejects_images", 3);
  expectError(AOTC_INCOMPATIBLE, "sm_130): it has no cubin for that architecture", [&] { load(); });
  emulated_cuda_set("capability", 90);
  expectError(AOTC_INCOMPATIBLE, "upgrade the driver", [&] { load(); });
}

TEST_F(CudaLoading, TheDeviceIsChosenOrIsTheThreads) {
  EXPECT_EQ(load().info().device, Device::cuda(0));
  const auto model = load(forCuda(), {.device = Device::cuda(1)});
  const Outputs out = model.run("lookup", {onGpu(Ints{2}, {1}, {}, 0, 1)});
  EXPECT_EQ(out[0].device(), Device::cuda(1));
  EXPECT_THAT(contentsOf(out[0]), ElementsAre(3));

  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 1);
  cuCtxPushCurrent(context);
  EXPECT_EQ(load(forCuda(), {.device = Device::cuda()}).info().device, Device::cuda(1));
  EXPECT_THAT(floatsOf(runOnOnes(load(forCuda(), {.device = Device::cuda(0)}))),
              ElementsAre(1, 2, 3, 4));
  CUcontext current = nullptr;
  cuCtxPopCurrent(&current);
  EXPECT_EQ(current, context);
  cuDevicePrimaryCtxRelease(1);
}

TEST_F(CudaLoading, TheWrongDeviceIsRefused) {
  expectError(AOTC_DEVICE, "there is no device cuda:2; this process sees 2 GPUs",
              [&] { load(forCuda(), {.device = Device::cuda(2)}); });
  expectError(AOTC_INCOMPATIBLE, "export it again with --device cpu",
              [&] { load(forCuda(), {.device = Device::cpu()}); });
  expectError(AOTC_INCOMPATIBLE, "export it again with --device cuda",
              [&] { load(Recipe::stateless(), {.device = Device::cuda()}); });
  const auto model = load();
  expectError(AOTC_BAD_INPUT, "input 'ids' is on cuda:1, but the model was loaded on cuda:0",
              [&] { model.run("lookup", {onGpu(Ints{2}, {1}, {}, 0, 1)}); });
  expectError(AOTC_BAD_INPUT, "output 'y' is on cuda:1",
              [&] { model.run(rowsOf(1), {.outputs = {onGpu(Floats(4), {1, 4}, {}, 0, 1)}}); });
  expectError(AOTC_BAD_INPUT, "input 'bytes': expected int64[], but it is not on the CPU",
              [&] { model.run("allocate", {onGpu(Ints{8}, {})}); });
  expectError(AOTC_BAD_INPUT, "neither on the CPU nor on a CUDA device",
              [&] { model.run("lookup", {onGpu(Ints{2}, {1}).on({{10, 0}})}); });
}

TEST_F(CudaLoading, ADeferredModelIsSavedWithNoDriver) {
  setenv("AOTC_CUDA_DRIVER", "", 1);
  const auto model = load(forCuda().withParameters(), {.deferDevice = true});
  loadTable(model, 10);
  model.save(directory / "saved.so");
  EXPECT_EQ(model.info().device, Device::cuda(-1));
  expectError(AOTC_DEVICE, "no NVIDIA driver", [&] { runOnOnes(model); });

  setenv("AOTC_CUDA_DRIVER", AOTC_EMULATOR, 1);
  EXPECT_THAT(contentsOf(model.run("lookup", {onGpu(Ints{2}, {1}, {}, 0, 1)})[0]), ElementsAre(10));
  EXPECT_EQ(model.info().device, Device::cuda(1));
  EXPECT_THAT(floatsOf(runOnOnes(CompiledArtifact::load(directory / "saved.so"))),
              ElementsAre(1, 10, 10, 10));
}

TEST_F(CudaLoading, ExternalWeightsAreUploadedWhenTheyCome) {
  const auto model = load(forCuda().withParameters(true));
  expectError(AOTC_BAD_INPUT, "has none yet", [&] { runOnOnes(model); });
  EXPECT_EQ(growthOf("copies", [&] { loadTable(model, 3); }), 1);
  const auto inputs = rowsOf(1);
  EXPECT_EQ(
      growthOf("copies",
               [&] { EXPECT_THAT(contentsOf(model.run(inputs)[0]), ElementsAre(1, 3, 3, 3)); }),
      0);
}

TEST_F(CudaLoading, RunningOutOfMemoryAnywhereLeaksNothing) {
  // Each step needs more at once than those before it, and the limit rises by the least block.
  const auto work = [&] {
    const auto model = load(forCuda().withParameters());
    const auto counter = load(forCuda(Recipe::stateful()));
    const Floats x = {1};
    counter.run({Tensor::view(x.data(), {1})});
    EXPECT_THAT(floatsOf(runOnOnes(model)), ElementsAre(1, 2, 3, 4));
    model.run("allocate", {Tensor::scalar<int64_t>(1024)});
    const Stream stream;
    std::vector<Outputs> kept;
    for (int i = 0; i < 12; ++i) {
      kept.push_back(model.run({}, {.entry = "seed", .stream = stream.get()}));
    }
    loadTable(model, 2);
  };
  int failures = 0;
  for (int64_t limit = 0;; limit += limit < 256 ? 32 : 256, ++failures) {
    emulated_cuda_set("memory_limit", limit);
    try {
      work();
      break;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), AOTC_OUT_OF_MEMORY) << error.what();
      EXPECT_THAT(error.what(), testing::ContainsRegex("cannot allocate [0-9]+ bytes on cuda:0"));
    }
    expectNothingAlive();
  }
  EXPECT_GT(failures, 12);

  // An allocation that fails only once is tried again, unless it is of pinned memory.
  emulated_cuda_set("memory_limit", 1 << 30);
  const int64_t count = growthOf("allocations", work) + growthOf("host_allocations", work);
  failures = 0;
  for (int64_t nth = 1; nth <= count; ++nth) {
    emulated_cuda_set("fail_allocation", nth);
    try {
      work();
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), AOTC_OUT_OF_MEMORY);
      EXPECT_THAT(error.what(), testing::HasSubstr("pinned host memory"));
      ++failures;
    }
    expectNothingAlive();
  }
  EXPECT_EQ(failures, 1);
}

TEST_F(CudaLoading, AModelGoesOnAfterRunningOutOfMemory) {
  const auto model = load(forCuda().withParameters());
  emulated_cuda_set("memory_limit", emulated_cuda_get("live_bytes"));
  expectError(AOTC_OUT_OF_MEMORY, "cannot allocate 32 bytes", [&] { loadTable(model, 9); });
  emulated_cuda_set("memory_limit", 1 << 20);
  for (const int64_t bytes : {int64_t{1} << 20, INT64_MAX, int64_t{-1}}) {
    expectError(AOTC_OUT_OF_MEMORY, "cannot allocate",
                [&] { model.run("allocate", {Tensor::scalar(bytes)}); });
  }
  EXPECT_THAT(floatsOf(runOnOnes(model)), ElementsAre(1, 2, 3, 4));
}

TEST_F(CudaLoading, IdleMemoryMakesRoom) {
  const auto model = load();
  const Stream first;
  const Stream second;
  const Tensor size = Tensor::scalar<int64_t>(1 << 20);
  emulated_cuda_set("memory_limit", 3 << 20);
  emulated_cuda_set("polls", 1000);
  const Outputs running = model.run({size}, {.entry = "allocate", .stream = first.get()});
  model.run({size}, {.entry = "allocate", .stream = second.get()}).wait();
  EXPECT_THAT(contentsOf<int64_t>(running[0]), ElementsAre(2));
}

}  // namespace
}  // namespace aotc::test
