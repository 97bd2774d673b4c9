// What a loaded model holds, what it depends on, and what it gives back.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "loader/runtime/library.h"
#include "tests/loader/fixture.h"

// The linker sends the loader's requests for memory through these. See meson.build.
static std::atomic<int64_t> allocations = 0;
extern "C" {
void* __real_malloc(size_t size);
void* __real__Znwm(size_t size);
void* __wrap_malloc(size_t size) { return ++allocations, __real_malloc(size); }
void* __wrap__Znwm(size_t size) { return ++allocations, __real__Znwm(size); }
}

namespace aotc::test {
namespace {

using testing::ElementsAre;
using Lifetimes = ArtifactTest;

constexpr int64_t kManyRows = 1 << 18;
constexpr uint64_t kManyRowsBytes = kManyRows * 4 * sizeof(float);

int64_t countEntries(const fs::path& directory) {
  return std::distance(fs::directory_iterator(directory), {});
}
int64_t countMappings() { return std::ranges::count(readFile("/proc/self/maps"), '\n'); }
int64_t addressSpacePages() { return std::stoll(readFile("/proc/self/statm")); }

TEST_F(Lifetimes, OutputsAndSessionsOutliveTheArtifact) {
  const Tensor large = runOnOnes(load(), kManyRows);
  const Session session = load().session();
  EXPECT_THAT(floatsOf(runOnOnes(session)), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(floatsOf(large).back(), 4);
}

TEST_F(Lifetimes, AReplacedFileLeavesTheOldModelAndLoadsAsTheNew) {
  const auto old = load();
  Recipe recipe = Recipe::stateless();
  recipe.weights[0] = 100;
  const auto fresh = load(recipe);
  fs::remove(path);
  EXPECT_EQ(floatsOf(runOnOnes(old))[0], 1);
  EXPECT_EQ(floatsOf(runOnOnes(fresh))[0], 100);
  old.save(path);
  EXPECT_EQ(CompiledArtifact::load(path).info().contentId, old.info().contentId);
}

TEST_F(Lifetimes, ACopiedFileMayBeOverwrittenInPlace) {
  const auto model = load(Recipe::stateless(), {.copyWeights = true});
  std::ofstream(path) << "something else";
  EXPECT_THAT(floatsOf(runOnOnes(model)), ElementsAre(1, 2, 3, 4));
}

TEST_F(Lifetimes, CodeIsNotMistakenForALibraryThatHadItsDescriptor) {
  const std::string code = modelCode();
  void* other = nullptr;
  {
    const support::Descriptor file(memfd_create("other", 0));
    support::writeAll(file, {support::bytesOf(code)});
    const fs::path name =
        "/proc" / fs::read_symlink("/proc/self") / "fd" / std::to_string(file.get());
    other = dlopen(name.c_str(), RTLD_NOW);
  }
  ASSERT_NE(other, nullptr);
  const auto query = reinterpret_cast<aotc_abi_query>(dlsym(other, AOTC_ABI_QUERY_SYMBOL));
  EXPECT_NE(loader::Library(support::bytesOf(code)).function(0),
            query(AOTC_ABI_VERSION)->functions[0]);
  dlclose(other);
}

TEST_F(Lifetimes, AThousandCyclesLeaveNothingBehind) {
  Recipe::stateless().write(path);
  const auto cycles = [&](int count) {
    while (count-- > 0) runOnOnes(CompiledArtifact::load(path, {.threads = 3}).session(), 5000);
  };
  cycles(20);
  const int64_t descriptors = countEntries("/proc/self/fd");
  const int64_t mappings = countMappings();
  const int64_t pages = addressSpacePages();
  const size_t heap = mallinfo2().uordblks;
  cycles(1000);
  EXPECT_EQ(countEntries("/proc/self/fd"), descriptors);
  // Less than one mapping, page or smallest allocation for each cycle.
  EXPECT_LT(countMappings(), mappings + 100);
  EXPECT_LT(addressSpacePages(), pages + 1000);
  EXPECT_LT(mallinfo2().uordblks, heap + 16'000);
}

TEST_F(Lifetimes, ASteadyCallIntoTheCallersMemoryAllocatesNothing) {
  Recipe::stateless().write(path);
  aotc_model* model = nullptr;
  ASSERT_EQ(aotc_model_load(path.c_str(), nullptr, &model), nullptr);
  Floats x(400, 1);
  Floats y(400);
  const std::array tensors = {Tensor::view(x.data(), {100, 4}), Tensor::view(x.data(), {100}, {0}),
                              Tensor::view(y.data(), {100, 4})};
  const std::array<aotc_argument, 2> inputs = {
      {{nullptr, tensors[0].raw()}, {nullptr, tensors[1].raw()}}};
  const aotc_argument output{nullptr, tensors[2].raw(), AOTC_WRITABLE};
  const aotc_run_options options{sizeof(options), nullptr, &output, 1};
  const auto allocationsInACall = [&] {
    const int64_t before = allocations;
    aotc_buffer* none = nullptr;
    EXPECT_EQ(aotc_model_run(model, inputs.data(), inputs.size(), &options, &none, 1), nullptr);
    return allocations - before;
  };
  EXPECT_GT(allocationsInACall(), 0);
  EXPECT_EQ(allocationsInACall(), 0);
  EXPECT_EQ(y.back(), 5);
  aotc_model_free(model);
}

TEST_F(Lifetimes, NorDoesOneThroughTheWrapper) {
  const auto model = load();
  Floats x(400, 1);
  Floats y(400);
  const std::array inputs = {Tensor::view(x.data(), {100, 4}), Tensor::view(x.data(), {100})};
  const RunOptions options{.outputs = {Tensor::view(y.data(), {100, 4})}};
  model.run(inputs, options);
  const int64_t before = allocations;
  EXPECT_EQ(model.run(inputs, options)[0].data<float>(), y.data());
  EXPECT_EQ(allocations, before);
}

TEST_F(Lifetimes, ADonatedInputIsFreedAfterItsLastUse) {
  struct Watch {
    std::weak_ptr<float[]> input;
    std::vector<bool> aliveAtEachLoop;
  } watch;
  const auto loop = [](void* context, aotc_task task, const void* closure, int64_t count) {
    auto& [input, aliveAtEachLoop] = *static_cast<Watch*>(context);
    aliveAtEachLoop.push_back(!input.expired());
    task(closure, 0, count);
  };
  const auto model = load(Recipe::stateless(), {.parallelFor = loop, .parallelContext = &watch});
  auto x = std::make_shared<float[]>(8, 1.0F);
  watch.input = x;
  const Floats bias(2);
  std::vector<Argument> inputs = {{"extra.bias", Tensor::view(bias.data(), {2})},
                                  {"x", Tensor::share(std::exchange(x, nullptr), {2, 4})}};
  model.run(inputs);
  EXPECT_THAT(floatsOf(model.run(std::move(inputs))[0]), ElementsAre(1, 2, 3, 4, 1, 2, 3, 4));
  EXPECT_THAT(watch.aliveAtEachLoop, ElementsAre(true, true, true, false));
}

TEST_F(Lifetimes, ExitIsCleanWithAModelLoadedAndCallsRunning) {
  Recipe::stateless().write(path);
  std::fflush(nullptr);
  const int status = inChild([&]() -> int {
    static const auto destroyedAtExit = CompiledArtifact::load(path, {.threads = 3});
    runOnOnes(destroyedAtExit, 5000);
    std::thread([model = destroyedAtExit.session()] {
      while (true) runOnOnes(model, 5000);
    }).detach();
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  });
  EXPECT_EQ(status, 0);
}

TEST_F(Lifetimes, LargeOutputsAreReusedWithinALimit) {
  const auto model = load(Recipe::stateless(), {.cacheMib = 10});
  const void* first = runOnOnes(model, kManyRows).bytes();
  EXPECT_EQ(model.info().cachedBytes, kManyRowsBytes);
  std::vector<Tensor> held(5, Tensor::scalar(0));
  for (Tensor& output : held) output = runOnOnes(model, kManyRows);
  EXPECT_EQ(held[0].bytes(), first);
  EXPECT_EQ(model.info().cachedBytes, 0U);
  held.clear();
  EXPECT_EQ(model.info().cachedBytes, 2 * kManyRowsBytes);
}

TEST_F(Lifetimes, MemoryFromOneLargeCallIsGivenBackInTime) {
  const auto model = load();
  runOnOnes(model, kManyRows);
  EXPECT_EQ(model.info().scratchBytes, kManyRowsBytes);
  for (int call = 0; call < 3000; ++call) runOnOnes(model, 2);
  EXPECT_LT(model.info().scratchBytes + model.info().cachedBytes, 1000U);
}

}  // namespace
}  // namespace aotc::test
