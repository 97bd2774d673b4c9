#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace aotc::lowering {
struct Calibration;
}

namespace aotc::packager {

/// The values of `--quantize`, in the order of `lowering::Scheme`.
inline const std::vector<std::string> kSchemes = {"int8", "int8-weights", "int4-weights", "fp8"};

struct CompileOptions {
  /// "cpu", "cuda", or both with a comma between them.
  std::string device = "cpu";
  /// Instruction sets and GPUs to generate code for. Empty means the device's default.
  std::vector<std::string> targets;
  /// "tf32", "bfloat16" or "float16". Empty means the model's own.
  std::string precision;
  /// One of `kSchemes`. Empty means none.
  std::string quantize;
  /// May be null.
  std::shared_ptr<const lowering::Calibration> calibration;
  /// Globs over the paths of the modules that those two leave alone.
  std::vector<std::string> keepFloat32;
  std::map<std::string, std::string> labels;
  /// Writes a directory instead of one file.
  bool unpacked = false;
  /// Leaves out the parameters and the persistent buffers.
  bool externalWeights = false;
  bool compress = false;
  /// Whether run-time errors quote the model's source.
  bool sourceInfo = true;
  bool useCache = true;
  /// Whether the weights are prepared in a temporary file, which is slower than memory.
  bool spillsWeights = false;
  /// Whether the output is on the disk before it takes its name.
  bool sync = true;
  /// Whether an operator that cannot be compiled is called through libtorch.
  bool allowFallback = false;
  /// Libraries of custom operators, and files of schemas. Their operators may be called in any
  /// case.
  std::vector<std::filesystem::path> opLibraries;
  std::vector<std::filesystem::path> opSchemas;
  /// If not empty, every stage is written here.
  std::filesystem::path dumpDirectory;
  /// Told when a stage starts, and how far it has come. Calls do not overlap.
  std::function<void(std::string_view stage, size_t done, size_t total)> progress;
};

/// Compiles a .pt2 archive to an artifact. Throws UserError or InternalError, and then leaves any
/// earlier file at `output` as it was.
void compile(const std::filesystem::path& archive, const std::filesystem::path& output,
             const CompileOptions& options);

}  // namespace aotc::packager
