// Artifacts around the code in model.c, and helpers for the tests that use them.
#pragma once

#include <aotc/artifact.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "loader/format/container_writer.h"

namespace aotc::test {

namespace fs = std::filesystem;
using Floats = std::vector<float>;

/// Positions in model.c's table.
enum Function { kAffine, kLookup, kAddInPlace, kColumns, kSeed, kAllocate, kAccumulate, kPrepare };

struct Recipe {
  /// An entry point for each function that has no state. The weights are 1 to 8.
  static Recipe stateless();
  /// One entry point, which adds to the state "total". That starts at 5.
  static Recipe stateful();

  /// Lets a checkpoint replace all but the first weight: "table" (or "tied"), a column-major
  /// float32[3, 1], is copied after it; the last four are "scale" times it; "spare" is unused.
  Recipe withParameters(bool external = false) const;

  void write(const fs::path& path, container::Format format = container::Format::Binary) const;

  format::Metadata metadata;
  bool compress = false;
  Floats weights = {1, 2, 3, 4, 5, 6, 7, 8};
};

/// Gives each test an empty directory.
class ArtifactTest : public testing::Test {
 protected:
  ArtifactTest();
  ~ArtifactTest() override { fs::remove_all(directory); }

  /// Writes the recipe to `path`, and loads it.
  CompiledArtifact load(const Recipe& recipe = Recipe::stateless(),
                        const LoadOptions& options = {});

  fs::path directory;
  fs::path path;
};

std::string modelCode();
std::string readFile(const fs::path& path);
void writeFile(const fs::path& path, const std::string& bytes);

/// In the order in which they lie in memory.
Floats floatsOf(const Tensor& tensor);
/// What the first entry point gives for `rows` rows of ones, with no bias.
Tensor runOnOnes(const Session& model, int64_t rows = 1);

/// Expects `action` to throw an error with this code, whose message contains `text`.
void expectError(aotc_code code, const std::string& text, const std::function<void()>& action);

/// Runs `action` in a child process, and returns its status as `waitpid` does.
int inChild(const std::function<int()>& action);

}  // namespace aotc::test
