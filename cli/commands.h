// The commands of `aotc`. Each prints its results, and throws if it fails.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "packager/compile.h"

namespace aotc::cli {

struct ExportCommand {
  std::filesystem::path archive;
  /// Empty means the archive's path, with .so or .aotc in place of .pt2.
  std::filesystem::path output;
  packager::CompileOptions options;
};

struct RunCommand {
  std::filesystem::path artifact;
  std::vector<std::filesystem::path> inputs;
  /// Empty means that a summary is printed.
  std::filesystem::path outputs;
  std::filesystem::path weights;
  std::string entry;
  int threads = 0;
  std::optional<uint64_t> seed;
};

struct InspectCommand {
  std::filesystem::path path;
  bool json = false;
};

struct ConfigCommand {
  bool cflags = false;
  bool libs = false;
};

struct OpsCommand {};

void execute(const ExportCommand& command);
void execute(const RunCommand& command);
void execute(const InspectCommand& command);
void execute(const ConfigCommand& command);
void execute(const OpsCommand& command);

}  // namespace aotc::cli
