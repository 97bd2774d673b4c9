#include "tests/loader/cuda/cuda_fixture.h"

#include <cstdlib>

#include "loader/cuda/capture.h"

namespace aotc::test {
namespace {

/// Positions in model.c's table.
enum { kPrefix = kPrepare + 1, kFlatten, kMatmul, kConvolve, kLaunch };

format::Entry& addLike(format::Metadata& metadata, Function model, const char* name, int function) {
  const format::Entry copy = metadata.entries(model);
  format::Entry& entry = *metadata.add_entries() = copy;
  entry.set_name(name);
  entry.mutable_variants(0)->set_function(function);
  return entry;
}

}  // namespace

Recipe forCuda(Recipe recipe) {
  format::Metadata& metadata = recipe.metadata;
  metadata.set_device("cuda");
  metadata.add_required_features("cuda");
  if (metadata.state_size() != 0) {
    metadata.mutable_entries(0)->set_checks_data(true);
    return recipe;
  }
  metadata.add_cuda_libraries("cublasLt");
  metadata.add_cuda_libraries("cudnn");
  metadata.mutable_entries(kLookup)->set_checks_data(true);
  metadata.mutable_entries(kSeed)->set_uses_seed(true);
  addLike(metadata, kLookup, "prefix", kPrefix).set_reads_data(true);
  addLike(metadata, kAllocate, "matmul", kMatmul);
  addLike(metadata, kAllocate, "convolve", kConvolve);
  addLike(metadata, kAllocate, "launch", kLaunch)
      .mutable_outputs(0)
      ->set_kind(format::Port::SCALAR);

  format::Port& deep = *addLike(metadata, kLookup, "flatten", kFlatten).mutable_inputs(0);
  deep.set_dtype(format::FLOAT32);
  deep.clear_shape();
  deep.clear_order();
  for (int d = 0; d < 8; ++d) {
    format::Dimension& size = *deep.add_shape();
    size.set_min(2);
    size.set_max(2);
  }
  return recipe;
}

CudaTest::CudaTest() {
  for (const char* variable : {"AOTC_CUDA_DRIVER", "AOTC_CUBLASLT", "AOTC_CUDNN"}) {
    setenv(variable, AOTC_EMULATOR, 1);
  }
  emulated_cuda_set("violations", 0);
  // Harder on the loader than hardware is: it must wait for work itself before it frees memory.
  emulated_cuda_set("free_waits", 0);
}

CudaTest::~CudaTest() {
  EXPECT_EQ(emulated_cuda_drain(), 0);
  EXPECT_EQ(emulated_cuda_get("violations"), 0) << emulated_cuda_last_violation();
  loader::cuda::releaseOrphans();
  expectNothingAlive();
  emulated_cuda_reset();
}

CompiledArtifact CudaTest::load(const Recipe& recipe, LoadOptions options) {
  options.log = [](void* context, const char* message) {
    auto* test = static_cast<CudaTest*>(context);
    const bool isOfPtx = std::string_view(message).starts_with("the driver has compiled");
    (isOfPtx ? test->ptxWarnings : test->warnings).emplace_back(message);
  };
  options.logContext = this;
  return ArtifactTest::load(recipe, options);
}

void expectNothingAlive() {
  for (const char* counter :
       {"live_allocations", "live_host_allocations", "live_modules", "live_streams", "live_events",
        "live_graphs", "live_graph_execs", "live_handles", "live_descriptors", "live_contexts"}) {
    EXPECT_EQ(emulated_cuda_get(counter), 0) << counter;
  }
}

int64_t growthOf(const char* counter, const std::function<void()>& action) {
  const int64_t before = emulated_cuda_get(counter);
  action();
  return emulated_cuda_get(counter) - before;
}

std::shared_ptr<std::byte> deviceCopyOf(const void* data, size_t bytes, size_t offset, int device) {
  const uint64_t start = emulated_cuda_allocate(device, std::max<size_t>(offset + bytes, 1));
  if (bytes != 0) EXPECT_EQ(emulated_cuda_write(start + offset, data, bytes), 0);
  return {reinterpret_cast<std::byte*>(start + offset),
          [start](std::byte* /*data*/) { emulated_cuda_free(start); }};
}

std::vector<Tensor> rowsOf(float value, int64_t rows) {
  return {onGpu(Floats(4 * rows, value), {rows, 4}), onGpu(Floats(rows), {rows})};
}

void loadTable(const CompiledArtifact& model, float value) {
  const Floats values(4, value);
  model.load_weights({{"table", Tensor::view(values.data(), {3, 1})},
                      {"scale", Tensor::view(values.data(), {4})}});
}

Stream::Stream() {
  EXPECT_EQ(cuInit(0), CUDA_SUCCESS);
  EXPECT_EQ(cuDevicePrimaryCtxRetain(&context_, 0), CUDA_SUCCESS);
  inContext([&] { EXPECT_EQ(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS); });
}

Stream::~Stream() {
  inContext([&] { cuStreamDestroy(stream_); });
  cuDevicePrimaryCtxRelease(0);
}

void Stream::wait() const {
  inContext([&] { EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_SUCCESS); });
}

std::shared_ptr<CUgraphExec_st> Stream::capture(const std::function<void()>& work) const {
  inContext([&] {
    EXPECT_EQ(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  });
  EXPECT_NO_THROW(work());
  CUgraphExec executable = nullptr;
  inContext([&] {
    CUgraph graph = nullptr;
    ASSERT_EQ(cuStreamEndCapture(stream_, &graph), CUDA_SUCCESS);
    EXPECT_EQ(cuGraphInstantiateWithFlags(&executable, graph, 0), CUDA_SUCCESS);
    cuGraphDestroy(graph);
  });
  return {executable, [this](CUgraphExec made) { inContext([&] { cuGraphExecDestroy(made); }); }};
}

void Stream::replay(const std::shared_ptr<CUgraphExec_st>& graph) const {
  inContext([&] { EXPECT_EQ(cuGraphLaunch(graph.get(), stream_), CUDA_SUCCESS); });
  wait();
}

void Stream::inContext(const std::function<void()>& work) const {
  cuCtxPushCurrent(context_);
  work();
  cuCtxPopCurrent(nullptr);
}

}  // namespace aotc::test
