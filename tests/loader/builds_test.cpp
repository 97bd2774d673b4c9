#include "tests/loader/fixture.h"

namespace aotc::test {
namespace {

using Builds = ArtifactTest;
using Names = std::vector<std::string>;

/// The block is 8 floats.
void describeWeights(format::Metadata& build, std::initializer_list<std::pair<int, int>> extents) {
  format::Weights& weights = *build.mutable_weights();
  weights.set_bytes(8 * sizeof(float));
  for (const auto& [offset, bytes] : extents) {
    format::Extent& extent = *weights.add_extents();
    extent.set_offset(offset);
    extent.set_bytes(bytes);
  }
}

TEST_F(Builds, HandBackExtraFiles) {
  Recipe recipe = Recipe::stateless();
  expectError(AOTC_BAD_INPUT, "the files are none", [&] { load(recipe).file("a"); });
  describeWeights(recipe.metadata, {});
  format::File& file = *recipe.metadata.add_files();
  file.set_name("Vocab/words.txt");
  file.set_part("file0.words.txt");
  expectError(AOTC_CORRUPT, "it has no file0.words.txt", [&] { load(recipe); });

  const std::string code = modelCode();
  const std::string words("a\0b", 3);
  container::write(path,
                   {.code = support::bytesOf(code),
                    .metadata = &recipe.metadata,
                    .weights = {std::as_bytes(std::span(recipe.weights))},
                    .extras = {{file.part(), {support::bytesOf(words)}}}},
                   container::Format::Binary);
  const auto model = CompiledArtifact::load(path);
  EXPECT_EQ(model.files(), Names{"Vocab/words.txt"});
  EXPECT_EQ(model.file("Vocab/words.txt"), words);
  expectError(AOTC_BAD_INPUT, "the files are 'Vocab/words.txt'", [&] { model.file("words.txt"); });
}

TEST_F(Builds, AreChosenByRankAndReadTheirOwnExtents) {
  const Floats expected = floatsOf(runOnOnes(load()));
  Recipe recipe = Recipe::stateless();
  recipe.weights.insert(recipe.weights.begin(), 16, 0);
  recipe.metadata.set_rank_count(2);
  format::Metadata second = recipe.metadata;
  second.set_rank(1);
  describeWeights(recipe.metadata, {{0, 32}});
  describeWeights(second, {{64, 32}});
  *recipe.metadata.add_other_builds() = second;
  EXPECT_EQ(floatsOf(runOnOnes(load(recipe))), Floats(4));
  EXPECT_EQ(floatsOf(runOnOnes(load(recipe, {.rank = 1}))), expected);
  expectError(AOTC_INCOMPATIBLE, "ranks 0 to 1", [&] { load(recipe, {.rank = -1}); });
  expectError(AOTC_INCOMPATIBLE, "is for the device 'cpu'",
              [&] { load(recipe, {.device = Device::cuda()}); });
}

TEST_F(Builds, RefuseExtentsThatDoNotMakeTheBlock) {
  const auto refuses = [&](std::initializer_list<std::pair<int, int>> extents) {
    Recipe recipe = Recipe::stateless();
    recipe.weights.resize(20);
    describeWeights(recipe.metadata, extents);
    expectError(AOTC_CORRUPT, "do not have the size", [&] { load(recipe); });
  };
  refuses({{0, 16}});
  refuses({{4, 32}});
  refuses({{64, 32}});
  refuses({{128, 32}});
  refuses({{0, 16}, {64, 16}});
}

}  // namespace
}  // namespace aotc::test
