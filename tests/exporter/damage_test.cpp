// Files that the reader must refuse, with a message and without a crash.
#include <gmock/gmock.h>

#include <random>

#include "exporter/pt2/pickle.h"
#include "exporter/pt2/reader.h"
#include "ir/verify.h"
#include "support/compiler_error.h"
#include "tests/exporter/archives.h"

namespace aotc::exporter {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

std::string refusal(const std::filesystem::path& path) {
  try {
    ir::verify(readArchive(path).graph);
    readSampleInputs(path);
  } catch (const UserError& error) {
    EXPECT_THAT(error.what(), testing::StartsWith(path.string() + ": "));
    return error.what();
  }
  return "";
}

template <typename Contents>
std::string refusalOf(const Contents& contents) {
  return refusal(TemporaryFile(contents).path());
}

/// Why the MLP's archive is refused once `from` is replaced in one entry.
std::string refusalAfter(const std::string& entry, const std::string& from, const std::string& to) {
  Entries entries = unzipped(fixture("mlp"));
  std::string& text = entries.at("mlp/" + entry);
  text.replace(text.find(from), from.size(), to);
  return refusalOf(entries);
}

TEST(Damage, SaysWhatOtherFilesAre) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\177ELF\2\1\1", "aotc artifact"},
      {"\x02\0\0\0\0\0\0\0{}"s, "safetensors"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c", "torch.save checkpoint"},
      {"\x08\x09\x12\x07pytorch", "ONNX"},
      {"import torch", "not a .pt2 archive"},
      {std::string(mapFile(fixture("mlp")).text().substr(0, 5000)), "truncated"}};
  for (const auto& [contents, message] : cases) {
    EXPECT_THAT(refusalOf(contents), testing::AllOf(HasSubstr(message), HasSubstr("help: ")));
  }
  EXPECT_THAT(refusal(fixture("mlp").parent_path()), HasSubstr("directory"));
  EXPECT_THAT(refusal(fixture("absent")), HasSubstr("No such file"));
}

TEST(Damage, SaysWhatOtherZipsAre) {
  EXPECT_THAT(refusalOf(Entries{{"m/archive_format", "pt2"}, {"m/data/aotinductor/m/a.so", ""}}),
              HasSubstr("AOTInductor package"));
  EXPECT_THAT(refusalOf(Entries{{"m/data.pkl", ""}, {"m/constants.pkl", ""}}),
              HasSubstr("TorchScript"));
  EXPECT_THAT(refusalOf(Entries{{"m/data.pkl", ""}}), HasSubstr("torch.save checkpoint"));
  EXPECT_THAT(refusalOf(Entries{{"m/archive_format", "pt2"}}), HasSubstr("fails midway"));
  EXPECT_THAT(refusalOf(Entries{{"x.npy", ""}}), HasSubstr("holds no exported program"));
}

TEST(Damage, NamesWhatIsUnsupportedInAProgram) {
  const std::string model = "models/model.json";
  EXPECT_THAT(refusalAfter(model, R"("major": 8)", R"("major": 9)"), HasSubstr("upgrade aotc"));
  EXPECT_THAT(refusalAfter(model, R"("dtype": 7)", R"("dtype": 99)"),
              HasSubstr("weight 'fc1.weight': the dtype numbered 99"));
  EXPECT_THAT(refusalAfter(model, R"("layout": 7)", R"("layout": 2)"), HasSubstr("sparse_csr"));
  EXPECT_THAT(refusalAfter(model, R"("guards_code": [)", R"("guards_code": ["G['k'] > 0")"),
              HasSubstr("cannot compile the guard \"G['k'] > 0\""));
  EXPECT_THAT(refusalAfter(model, "{", std::string(100000, '[')), HasSubstr("nested more than"));
  EXPECT_THAT(refusalAfter(model, ":", ";"), HasSubstr("model.json: malformed JSON at byte"));
  EXPECT_THAT(refusalAfter("byteorder", "little", "big"), HasSubstr("big-endian"));

  std::string sizes = R"("sizes": [)";
  for (int i = 0; i < 31; ++i) sizes += R"({"as_int": 1}, )";
  EXPECT_THAT(refusalAfter(model, R"("sizes": [)", sizes), HasSubstr("its rank is 33"));
}

TEST(Damage, NamesTheLimitThatIsPassed) {
  std::string nodes = R"("nodes": [)";
  for (int i = 0; i < 500'000; ++i) nodes += "0,";
  EXPECT_THAT(refusalAfter("models/model.json", R"("nodes": [)", nodes),
              HasSubstr("more nodes than the limit of 500000"));

  const TemporaryFile deflated(unzipped(fixture("mlp")), /*deflate=*/true);
  std::string bytes(mapFile(deflated.path()).text());
  constexpr size_t kSizeBeforeName = 22;  // In the zip's directory.
  bytes.replace(bytes.rfind("mlp/models/model.json") - kSizeBeforeName, 4, "\0\0\0\xf0"s);
  EXPECT_THAT(refusalOf(bytes), HasSubstr("has 4026531840 bytes; the limit is 2147483648"));
}

TEST(Damage, NamesWeightsThatCannotBeRead) {
  EXPECT_THAT(refusal(fixture("meta")), HasSubstr("weight 'weight': it has no data"));
  Entries entries = unzipped(fixture("mlp"));
  entries.at("mlp/data/weights/weight_1").pop_back();
  EXPECT_THAT(refusalOf(entries), HasSubstr("weight 'fc1.bias': it reaches past the end"));
}

TEST(Damage, APickledCallIsOnlyDescribed) {
  const TemporaryFile file(Entries{{"m/data.pkl",
                                    "\x80\x02"
                                    "cbuiltins\nprint\nK\x01\x85R."}});
  const std::vector<SavedLeaf> leaves = readSaved(mapFile(file.path()));
  ASSERT_EQ(leaves.size(), 1);
  EXPECT_FALSE(leaves[0].tensor);
  EXPECT_EQ(leaves[0].description, "an object made by builtins.print");
}

TEST(Damage, AListThatHoldsItselfIsRefused) {
  const TemporaryFile file(Entries{{"m/data.pkl",
                                    "\x80\x02]q\x01h\x01"
                                    "a."}});
  EXPECT_THAT([&] { readSaved(mapFile(file.path())); },
              testing::ThrowsMessage<UserError>(HasSubstr("nested too deeply")));
}

TEST(Damage, ChangedBytesNeverCrash) {
  std::mt19937 random(1);
  int refused = 0;
  for (const char* version : {"2.7.1", "2.8.0", "2.16.0"}) {
    const std::string original(mapFile(fixture("tied", version)).text());
    for (int i = 0; i < 1000; ++i) {
      std::string changed = original;
      changed[random() % changed.size()] = static_cast<char>(random());
      refused += refusalOf(changed).empty() ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 500);
}

TEST(Damage, AbsurdNumbersNeverCrash) {
  const std::vector<std::string> numbers = {
      "0", "-1", "9223372036854775807", "-9223372036854775808", "4294967296", "1e99", "null"};
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string name : {"sizes", "guarded", "data_dependent", "views", "sliced_example"}) {
    const Entries original = unzipped(fixture(name));
    for (int i = 0; i < 400; ++i) {
      Entries changed = original;
      const bool inConfig = name == "views" && i % 2 == 0;
      std::string& text = changed.at(
          name + (inConfig ? "/data/weights/model_weights_config.json" : "/models/model.json"));
      const size_t start = text.find_first_of("0123456789", random() % text.size());
      if (start == std::string::npos) continue;
      text.replace(start, text.find_first_not_of("0123456789", start) - start,
                   numbers[random() % numbers.size()]);
      refused += refusalOf(changed).empty() ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace aotc::exporter
