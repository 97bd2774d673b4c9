// The two forms of an artifact: writing, converting, verifying and refusing them.
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <map>
#include <numeric>

#include "support/error.h"
#include "tests/loader/fixture.h"

namespace aotc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// The contents of a file, or of everything in a directory.
std::map<fs::path, std::string> snapshot(const fs::path& path) {
  if (!fs::is_directory(path)) return {{"", readFile(path)}};
  std::map<fs::path, std::string> files;
  for (const auto& file : fs::directory_iterator(path)) {
    files[file.path().filename()] = readFile(file);
  }
  return files;
}

bool isRefused(const fs::path& path, const LoadOptions& options = {}) {
  try {
    CompiledArtifact::load(path, options);
    return false;
  } catch (const Error& error) {
    return error.code() == AOTC_CORRUPT || error.code() == AOTC_INCOMPATIBLE;
  }
}

class Containers : public ArtifactTest {
 protected:
  void expectRefused(aotc_code code, const std::string& text) {
    expectError(code, text, [&] { CompiledArtifact::load(path); });
  }

  Recipe recipe = Recipe::stateless();
  fs::path unpacked = directory / "model.aotc";
};

TEST_F(Containers, ConvertBothWaysToTheSameBytes) {
  const auto binary = load();
  recipe.write(unpacked, container::Format::Unpacked);
  binary.save(directory / "converted", Format::Unpacked);
  EXPECT_EQ(snapshot(directory / "converted"), snapshot(unpacked));

  fs::rename(unpacked, directory / "moved");
  const auto moved = CompiledArtifact::load(directory / "moved");
  moved.save(directory / "converted.so");
  EXPECT_EQ(readFile(directory / "converted.so"), readFile(path));
  EXPECT_EQ(moved.info().format, Format::Unpacked);
  EXPECT_EQ(moved.info().contentId, binary.info().contentId);
  EXPECT_THAT(floatsOf(runOnOnes(moved)), ElementsAre(1, 2, 3, 4));
}

TEST_F(Containers, UnpackToTheLinkedCodeAndReadableMetadata) {
  format::Label& label = *recipe.metadata.add_labels();
  label.set_key("note");
  label.set_value("a \"quoted\"\nline");
  load(recipe).save(unpacked, Format::Unpacked);
  EXPECT_EQ(readFile(unpacked / "code.so"), modelCode());
  EXPECT_THAT(readFile(unpacked / "metadata.json"),
              HasSubstr(R"("value": "a \"quoted\"\u000aline")"));
}

TEST_F(Containers, DoNotDependOnHowTheWeightsAreCut) {
  recipe.weights.resize(700'000);
  std::iota(recipe.weights.begin(), recipe.weights.end(), 0.0F);
  recipe.metadata.mutable_weights()->set_bytes(recipe.weights.size() * sizeof(float));
  recipe.write(path);
  const std::string code = modelCode();
  container::Contents contents{support::bytesOf(code), &recipe.metadata};
  for (auto rest = std::as_bytes(std::span(recipe.weights)); !rest.empty();) {
    const size_t size = std::min(rest.size(), contents.weights.size() % 2001);
    contents.weights.push_back(rest.first(size));
    rest = rest.subspan(size);
  }
  container::write(directory / "cut.so", contents, container::Format::Binary);
  EXPECT_TRUE(readFile(directory / "cut.so") == readFile(path));
}

TEST_F(Containers, ExpandCompressedWeightsToTheSameArtifact) {
  recipe.weights.resize(2'500'000, 0.5F);
  const std::string id = load(recipe).info().contentId;
  recipe.compress = true;
  for (const auto format : {container::Format::Binary, container::Format::Unpacked}) {
    recipe.write(unpacked, format);
    size_t size = 0;
    for (const auto& [name, bytes] : snapshot(unpacked)) size += bytes.size();
    EXPECT_LT(size, 100'000U);
    const auto model = CompiledArtifact::load(unpacked);
    EXPECT_EQ(model.info().contentId, id);
    model.save(directory / "expanded.so");
    EXPECT_TRUE(readFile(directory / "expanded.so") == readFile(path));
  }
  std::string frames = readFile(unpacked / "weights.bin.zst");
  frames.back() ^= 1;
  writeFile(unpacked / "weights.bin.zst", frames);
  EXPECT_TRUE(isRefused(unpacked, {.verifyWeights = false}));
}

TEST_F(Containers, MayHaveNoWeights) {
  recipe.weights.clear();
  load(recipe).save(unpacked, Format::Unpacked);
  EXPECT_EQ(CompiledArtifact::load(unpacked).run("seed", {}).size(), 1U);
}

TEST_F(Containers, HaveAContentIdThatFollowsTheWeights) {
  const std::string before = load(recipe).info().contentId;
  recipe.weights[7] += 1;
  EXPECT_NE(load(recipe).info().contentId, before);
}

TEST_F(Containers, LoadFromMemoryThatMayThenGo) {
  recipe.write(path);
  std::string image = readFile(path);
  const auto model = CompiledArtifact::load(image.data(), image.size());
  std::ranges::fill(image, 0);
  EXPECT_THAT(floatsOf(runOnOnes(model)), ElementsAre(1, 2, 3, 4));
}

TEST_F(Containers, RefuseEveryChangedByteAndTruncationOfTheBinaryForm) {
  recipe.write(path);
  const std::string whole = readFile(path);
  // All of the header and of what follows the padding, and a sample of the rest.
  const size_t weightsOffset = size_t{64} << 10;
  int tried = 0;
  for (size_t at = 0; at < whole.size(); at += at < 64 || at + 64 > weightsOffset ? 1 : 61) {
    std::string changed = whole;
    changed[at] = static_cast<char>(changed[at] ^ 1 << at % 8);
    writeFile(path, changed);
    EXPECT_TRUE(isRefused(path)) << "changed at " << at;
    writeFile(path, whole.substr(0, at));
    EXPECT_TRUE(isRefused(path)) << "truncated at " << at;
    ++tried;
  }
  EXPECT_GE(tried, 1000);
  writeFile(path, whole + '\0');
  EXPECT_TRUE(isRefused(path));
}

TEST_F(Containers, RefuseEveryChangedByteAndTruncationOfTheUnpackedForm) {
  recipe.write(unpacked, container::Format::Unpacked);
  for (const auto& [name, whole] : snapshot(unpacked)) {
    for (size_t at = 0; at < whole.size(); at += 1 + whole.size() / 500) {
      std::string changed = whole;
      changed[at] = static_cast<char>(changed[at] ^ 1 << at % 8);
      writeFile(unpacked / name, changed);
      EXPECT_TRUE(isRefused(unpacked)) << name << " changed at " << at;
      writeFile(unpacked / name, whole.substr(0, at));
      EXPECT_TRUE(isRefused(unpacked)) << name << " truncated at " << at;
    }
    writeFile(unpacked / name, whole);
  }
  EXPECT_FALSE(isRefused(unpacked));
}

TEST_F(Containers, SkipOnlyTheWeightsChecksumOnRequest) {
  recipe.write(path);
  std::string bytes = readFile(path);
  bytes[size_t{64} << 10] ^= 1;
  writeFile(path, bytes);
  expectRefused(AOTC_CORRUPT, "the checksum of weights.bin does not match");

  CompiledArtifact::load(path, {.verifyWeights = false}).save(unpacked, Format::Unpacked);
  EXPECT_TRUE(isRefused(unpacked)) << "saving must not hide the damage";
  bytes[1000] ^= 1;
  writeFile(path, bytes);
  EXPECT_TRUE(isRefused(path, {.verifyWeights = false}));
}

TEST_F(Containers, SayWhatAFileIsInstead) {
  expectRefused(AOTC_IO, path.string() + ": cannot open it: No such file");
  recipe.write(path);
  std::string whole = readFile(path);
  writeFile(path, whole.substr(0, whole.size() / 2));
  expectRefused(AOTC_CORRUPT, "truncated");
  whole[whole.size() - 12] = 2;
  writeFile(path, whole);
  expectRefused(AOTC_INCOMPATIBLE, "format version 2");
  writeFile(path, "PK\3\4 and so on");
  expectRefused(AOTC_INCOMPATIBLE, "aotc export");
  writeFile(path, "version https://git-lfs.github.com/spec/v1\n");
  expectRefused(AOTC_INCOMPATIBLE, "git lfs pull");
  fs::remove(path);
  fs::create_directory(path);
  expectRefused(AOTC_INCOMPATIBLE, "no manifest.txt");
}

TEST_F(Containers, SayWhatTheLoaderOrTheMachineLacks) {
  const auto expectLacking = [&](const std::string& text, const auto& change) {
    Recipe changed = recipe;
    change(changed.metadata);
    changed.write(path);
    expectRefused(AOTC_INCOMPATIBLE, text);
  };
  expectLacking("lacks: time-travel", [](auto& m) { m.add_required_features("time-travel"); });
  expectLacking("my.op: no callback",
                [](auto& m) { m.add_foreign_operators()->set_name("my.op"); });
  expectLacking("dtype number -5", [](auto& m) {
    m.mutable_entries(0)->mutable_inputs(0)->set_dtype(static_cast<format::DType>(-5));
  });
  expectLacking("ABI version 2", [](auto& m) { m.set_abi_version(2); });
  expectLacking("device 'tpu'", [](auto& m) { m.set_device("tpu"); });
  expectLacking("has code for riscv64, and this CPU is",
                [](auto& m) { m.mutable_entries(0)->mutable_variants(0)->set_target("riscv64"); });
}

TEST_F(Containers, UseTheFirstVariantThatRunsHere) {
  format::Entry& entry = *recipe.metadata.mutable_entries(0);
  *entry.add_variants() = entry.variants(0);
  entry.mutable_variants(0)->set_target("x86-64-v9");
  entry.mutable_variants(0)->set_function(1000);
  EXPECT_EQ(load(recipe).info().target, entry.variants(1).target());
}

TEST_F(Containers, RefuseInconsistentMetadata) {
  recipe.metadata.mutable_entries(0)->mutable_inputs(0)->set_order(0, 1);
  expectError(AOTC_CORRUPT, "malformed layout", [&] { load(recipe); });
  recipe = Recipe::stateful();
  recipe.metadata.mutable_state(0)->set_weights_offset(30);
  expectError(AOTC_CORRUPT, "outside the artifact's weights", [&] { load(recipe); });
}

TEST_F(Containers, ReplaceAnArtifactInEitherForm) {
  const auto model = load();
  for (const Format format : {Format::Unpacked, Format::Unpacked, Format::Binary, Format::Binary}) {
    model.save(path, format);
    EXPECT_EQ(CompiledArtifact::load(path).info().format, format);
    EXPECT_EQ(snapshot(directory).size(), 1U);
  }
}

TEST_F(Containers, ReplaceNoOtherDirectoryAndNoPipe) {
  const auto model = load();
  model.save(unpacked, Format::Unpacked);
  writeFile(unpacked / "notes.txt", "mine");
  ASSERT_EQ(mkfifo((directory / "pipe").c_str(), 0600), 0);
  for (const Format format : {Format::Binary, Format::Unpacked}) {
    for (const fs::path& target : {unpacked, directory, directory / "pipe"}) {
      expectError(AOTC_IO, "will not replace", [&] { model.save(target, format); });
    }
  }
  EXPECT_EQ(readFile(unpacked / "notes.txt"), "mine");
}

/// A limit on file sizes stops a write midway: with a fatal signal, or as a full disk would.
TEST_F(Containers, StayWholeWhenAWriteIsKilledOrRunsOutOfRoom) {
  Recipe larger = recipe;
  larger.weights.resize(100'000);
  for (const auto format : {container::Format::Binary, container::Format::Unpacked}) {
    recipe.write(path, format);
    const auto before = snapshot(path);
    const auto writeWithin = [&](sighandler_t onLimit) {
      return inChild([&] {
        const rlimit noCore{};
        const rlimit size{200'000, 200'000};
        setrlimit(RLIMIT_CORE, &noCore);
        setrlimit(RLIMIT_FSIZE, &size);
        std::signal(SIGXFSZ, onLimit);
        try {
          larger.write(path, format);
          return 1;
        } catch (const support::Error& error) {
          return error.code() == support::Code::Io ? 0 : 1;
        }
      });
    };
    const size_t files = snapshot(directory).size();
    EXPECT_EQ(writeWithin(SIG_IGN), 0);
    EXPECT_EQ(snapshot(directory).size(), files);
    EXPECT_EQ(WTERMSIG(writeWithin(SIG_DFL)), SIGXFSZ);
    EXPECT_EQ(snapshot(path), before);
  }
}

}  // namespace
}  // namespace aotc::test
