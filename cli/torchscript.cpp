#include "cli/torchscript.h"

#include <algorithm>
#include <fstream>

#include "cli/tensor_file.h"
#include "exporter/pt2/identify.h"
#include "packager/torch_tool.h"
#include "support/compiler_error.h"
#include "support/scratch_directory.h"

namespace aotc::cli {
namespace {

namespace fs = std::filesystem;

void checkIsTorchScript(const fs::path& model) {
  const exporter::Zip zip = exporter::openZip(model);
  const auto isConstants = [](const std::string& name) { return name.ends_with("/constants.pkl"); };
  if (std::ranges::none_of(zip.names(), isConstants)) {
    throw UserError("this is not a TorchScript model, which is what --inputs is for");
  }
}

/// Returns the path of the archive.
std::string trace(const fs::path& model, const std::vector<fs::path>& inputs,
                  const packager::CompileOptions& options,
                  const support::ScratchDirectory& scratch) {
  const std::string data = scratch.file("inputs");
  std::ofstream file(data, std::ios::binary);
  std::vector<std::string> words = {model, data};
  for (const fs::path& path : inputs) {
    const TensorFile read = readTensors(path);
    for (const auto& [name, tensor] : read.tensors) {
      const aotc_tensor raw = tensor.raw();
      words.push_back(name);
      for (const int number : {+raw.dtype.code, +raw.dtype.bits, raw.ndim}) {
        words.push_back(std::to_string(number));
      }
      for (const int64_t size : tensor.shape()) words.push_back(std::to_string(size));
      const std::vector<std::byte> bytes = rowMajorCopy(tensor);
      file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    }
  }
  if (!file.flush()) throw UserError("cannot write {}", data);
  std::string archive = scratch.file("traced.pt2");
  packager::runTorchTool(archive, "trace", options.opLibraries, words);
  return archive;
}

}  // namespace

void compileTorchScript(const fs::path& model, const std::vector<fs::path>& inputs,
                        const fs::path& output, const packager::CompileOptions& options) {
  std::string traced;
  try {
    checkIsTorchScript(model);
    const support::ScratchDirectory scratch;
    const std::string archive = trace(model, inputs, options, scratch);
    traced = archive + ": ";
    packager::compile(archive, output, options);
  } catch (const UserError& error) {
    std::string_view message = error.what();
    if (message.starts_with(traced)) message.remove_prefix(traced.size());
    throw UserError("{}: {}", model.string(), message);
  }
}

}  // namespace aotc::cli
