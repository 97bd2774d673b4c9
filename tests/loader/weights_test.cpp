// External weights, checkpoints, and swapping weights under running calls.
#include <thread>

#include "tests/loader/fixture.h"

namespace aotc::test {
namespace {

using testing::ElementsAre;

class Weights : public ArtifactTest {
 protected:
  /// The whole block, as a call sees it.
  static Floats blockOf(const Session& model) {
    const Shape ids = {0, 1, 2, 3, 4, 5, 6, 7};
    return floatsOf(model.run("lookup", {Tensor::view(ids.data(), {8})})[0]);
  }

  /// Views of `values`, which has eight items.
  static Argument table(const Floats& values, const char* name = "table") {
    return {name, Tensor::view(values.data() + 1, {3, 1})};
  }
  static Argument scale(const Floats& values) {
    return {"scale", Tensor::view(values.data() + 4, {4})};
  }

  /// The data starts at an odd offset.
  void writeSafetensors(const std::string& name, std::string header) const {
    header.resize(header.size() | 1, ' ');
    const uint64_t size = header.size();
    writeFile(directory / name, std::string(reinterpret_cast<const char*>(&size), sizeof(size)) +
                                    header +
                                    std::string(support::textOf(std::as_bytes(std::span(fresh)))));
  }

  const std::string tableEntry = R"("tied":{"dtype":"F32","shape":[3,1],"data_offsets":[4,16]})";
  const std::string scaleEntry = R"("scale":{"dtype":"F32","shape":[4],"data_offsets":[16,32]})";
  const Floats original = {1, 2, 3, 4, 5, 6, 7, 8};
  const Floats fresh = {1, 20, 30, 40, 50, 60, 70, 80};
  CompiledArtifact model = load(Recipe::stateless().withParameters());
};

TEST_F(Weights, AreSwappedForEverySession) {
  const Session session = model.session();
  model.load_weights({scale(fresh), table(fresh)});
  EXPECT_EQ(blockOf(session), fresh);
  EXPECT_EQ(model.info().weightLoads, 1U);
  model.load_weights({table(original, "tied"), table(Floats(original)), scale(original)});
  EXPECT_EQ(blockOf(session), original);
}

TEST_F(Weights, MayComeInAnyLayout) {
  model.load_weights({{"table", Tensor::view(&fresh[1], {3, 1}, {2, 0})},
                      {"scale", Tensor::view(&fresh[7], {4}, {-1})}});
  EXPECT_THAT(blockOf(model), ElementsAre(1, 20, 40, 60, 80, 70, 60, 50));
}

TEST_F(Weights, AreCheckedFirstAndAFailureChangesNothing) {
  const auto expectRefused = [&](const std::string& text, const std::vector<Argument>& tensors) {
    expectError(AOTC_BAD_INPUT, text, [&] { model.load_weights(tensors); });
    EXPECT_EQ(blockOf(model), original);
  };
  expectRefused("missing: 'table', 'scale'", {});
  expectRefused("missing: 'table'\n  not in the model: 'tabel'",
                {table(fresh, "tabel"), scale(fresh)});
  expectRefused("weight 'spare': expected float32[], got float32[3, 1]",
                {table(fresh), scale(fresh), table(fresh, "spare")});
  expectRefused("weight 'scale': expected float32[4], got int32[4]",
                {table(fresh), {"scale", Tensor::view(fresh.data(), DType::Int32, {4})}});
  expectRefused("'table' and 'tied' are one weight",
                {table(fresh), table(original, "tied"), scale(fresh)});
  expectRefused("a weight has no name", {table(fresh).tensor});
  expectRefused("scale 2 is negative", {table(fresh), scale({0, 0, 0, 0, 1, 1, -1, 1})});
  EXPECT_EQ(model.info().weightLoads, 0U);
}

TEST_F(Weights, ThatSharedElementsAtExportMustStillAgree) {
  Recipe recipe = Recipe::stateless().withParameters();
  recipe.metadata.mutable_weights()->mutable_parameters(0)->set_strides(0, 0);
  model = load(recipe);
  expectError(AOTC_BAD_INPUT, "its elements shared memory",
              [&] { model.load_weights({table(fresh), scale(fresh)}); });
  model.load_weights({table(Floats(8, 9)), scale(fresh)});
  EXPECT_EQ(blockOf(model)[1], 9);
}

TEST_F(Weights, AreSavedAsTheyAreNowUnlessExternal) {
  model.load_weights({table(fresh), scale(fresh)});
  model.save(path);
  EXPECT_EQ(blockOf(CompiledArtifact::load(path)), fresh);

  model = load(Recipe::stateless().withParameters(/*external=*/true));
  model.load_weights({table(fresh), scale(fresh)});
  model.save(directory / "saved.so");
  EXPECT_EQ(readFile(directory / "saved.so"), readFile(path));
}

TEST_F(Weights, ThatAreExternalComeFromACheckpoint) {
  model = load(Recipe::stateless().withParameters(/*external=*/true));
  EXPECT_EQ(model.info().weightBytes, 0U);
  expectError(AOTC_BAD_INPUT, "--weights external, and has none yet", [&] { blockOf(model); });
  writeSafetensors("model.safetensors", "{" + tableEntry + "," + scaleEntry + "}");
  EXPECT_EQ(blockOf(CompiledArtifact::load(path, {.weights = directory})), fresh);
  model.load_weights(directory / "model.safetensors");
  fs::remove(directory / "model.safetensors");
  EXPECT_EQ(blockOf(model), fresh);
}

TEST_F(Weights, ComeFromShardsBesideTheirIndex) {
  const fs::path index = directory / "model.safetensors.index.json";
  writeSafetensors("1.safetensors", "{" + tableEntry + "}");
  writeFile(index, R"({"weight_map": {"tied": "1.safetensors", "scale": "2.safetensors"}})");
  expectError(AOTC_IO, "2.safetensors: cannot open it", [&] { model.load_weights(index); });
  writeSafetensors("2.safetensors", "{" + scaleEntry + "}");
  model.load_weights(directory);
  EXPECT_EQ(blockOf(model), fresh);

  writeFile(index, R"({"weight_map": {"tied": "../1.safetensors"}})");
  expectError(AOTC_BAD_INPUT, "beside its index", [&] { model.load_weights(index); });
  fs::remove(index);
  expectError(AOTC_BAD_INPUT, "several *.safetensors", [&] { model.load_weights(directory); });
}

TEST_F(Weights, InADamagedFileAreRefused) {
  const auto expectRefused = [&](aotc_code code, const std::string& text, const char* entry) {
    writeSafetensors("bad", std::string(R"({"w":)") + entry + "}");
    expectError(code, text, [&] { model.load_weights(directory / "bad"); });
  };
  expectRefused(AOTC_CORRUPT, "header is malformed", "{");
  expectRefused(AOTC_CORRUPT, "truncated", R"({"dtype":"U8","shape":[33],"data_offsets":[0,33]})");
  expectRefused(AOTC_CORRUPT, "needs 8 bytes",
                R"({"dtype":"F64","shape":[],"data_offsets":[0,4]})");
  expectRefused(AOTC_CORRUPT, "malformed size",
                R"({"dtype":"U8","shape":[1.5],"data_offsets":[0,1]})");
  expectRefused(AOTC_BAD_INPUT, "'w' has the dtype F6_E3M2", R"({"dtype":"F6_E3M2"})");
  expectError(AOTC_INCOMPATIBLE, "not a safetensors file", [&] { model.load_weights(path); });
}

TEST_F(Weights, LeaveSessionsTheirStateUntilAReset) {
  model = load(Recipe::stateful().withParameters());
  model.run({Tensor::view(original.data(), {2})});
  model.load_weights({table(fresh), scale(fresh)});
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(8));
  EXPECT_THAT(floatsOf(model.session().read("total")), ElementsAre(50));
  model.reset();
  EXPECT_THAT(floatsOf(model.read("total")), ElementsAre(50));
}

TEST_F(Weights, ARunningCallFinishesOnTheOldOnes) {
  std::function<void()> midway;
  const auto loop = [](void* context, aotc_task task, const void* closure, int64_t count) {
    if (const auto action = std::exchange(*static_cast<std::function<void()>*>(context), {}))
      action();
    task(closure, 0, count);
  };
  model = CompiledArtifact::load(path, {.parallelFor = loop, .parallelContext = &midway});
  for (const auto& [before, after] : {std::pair{&original, &fresh}, {&fresh, &original}}) {
    midway = [&, next = after] { model.load_weights({table(*next), scale(*next)}); };
    EXPECT_EQ(blockOf(model), *before);
    EXPECT_EQ(blockOf(model), *after);
  }
}

TEST_F(Weights, ThatWereEmbeddedGiveBackTheirMemoryWhenReplaced) {
  constexpr int64_t kKib = 32 << 10;
  Recipe recipe = Recipe::stateless().withParameters();
  recipe.weights.resize(kKib * 1024 / sizeof(float));
  recipe.metadata.mutable_weights()->set_bytes(kKib * 1024);
  model = load(recipe, {.copyWeights = true});
  const auto privateKib = [] {
    const std::string status = readFile("/proc/self/status");
    return std::stoll(status.substr(status.find(':', status.find("RssAnon")) + 1));
  };
  const int64_t before = privateKib();
  model.load_weights({table(fresh), scale(fresh)});  // Touches only the start of the new block.
  EXPECT_LT(privateKib(), before - kKib / 2);
  EXPECT_EQ(blockOf(model), fresh);
}

TEST_F(Weights, SixteenThreadsLoadRunAndSwapAtOnce) {
  model = CompiledArtifact::load(path, {.threads = 4});
  std::vector<std::jthread> threads(16);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 20; ++round) {
        const Floats& next = round % 2 == 0 ? fresh : original;
        const auto own = CompiledArtifact::load(path, {.threads = 2 + round % 3});
        own.load_weights({table(next), scale(next)});
        EXPECT_EQ(floatsOf(runOnOnes(own, 5000)).back(), next[3]);
        model.load_weights({table(next), scale(next)});
        const Floats rows = floatsOf(runOnOnes(model, 5000));
        EXPECT_EQ(rows[3], rows.back());
        EXPECT_THAT(blockOf(model), testing::AnyOf(original, fresh));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(model.info().calls, 640U);
  EXPECT_EQ(model.info().weightLoads, 320U);
}

}  // namespace
}  // namespace aotc::test
