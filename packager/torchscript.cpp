#include "packager/torchscript.h"

#include <algorithm>
#include <fstream>

#include "exporter/pt2/identify.h"
#include "packager/torch_tool.h"
#include "support/compiler_error.h"
#include "support/scratch_directory.h"

namespace aotc::packager {
namespace {

namespace fs = std::filesystem;

/// Returns the path of the archive.
std::string trace(const fs::path& model, const std::vector<ExampleInput>& inputs,
                  const CompileOptions& options, const support::ScratchDirectory& scratch) {
  const std::string data = scratch.file("inputs");
  std::ofstream file(data, std::ios::binary);
  std::vector<std::string> words = {model, data};
  for (const auto& [name, dtype, shape, elements] : inputs) {
    words.push_back(name);
    for (const size_t number : {size_t{dtype.code}, size_t{dtype.bits}, shape.size()}) {
      words.push_back(std::to_string(number));
    }
    for (const int64_t size : shape) words.push_back(std::to_string(size));
    file.write(reinterpret_cast<const char*>(elements.data()), std::ssize(elements));
  }
  if (!file.flush()) throw UserError("cannot write {}", data);
  std::string archive = scratch.file("traced.pt2");
  runTorchTool(archive, "trace", options.opLibraries, words);
  return archive;
}

}  // namespace

void checkIsTorchScript(const fs::path& model) {
  withErrorContext(model.string(), [&] {
    const exporter::Zip zip = exporter::openZip(model);
    const auto isConstants = [](const std::string& name) {
      return name.ends_with("/constants.pkl");
    };
    if (std::ranges::none_of(zip.names(), isConstants)) {
      throw UserError("this is not a TorchScript model, which is what --inputs is for");
    }
  });
}

void withTraceOf(const fs::path& model, const std::vector<ExampleInput>& inputs,
                 const CompileOptions& options, const std::function<void(const fs::path&)>& use) {
  std::string traced;
  try {
    const support::ScratchDirectory scratch;
    const std::string archive = trace(model, inputs, options, scratch);
    traced = archive + ": ";
    use(archive);
  } catch (const UserError& error) {
    std::string_view message = error.what();
    if (message.starts_with(traced)) message.remove_prefix(traced.size());
    throw UserError("{}: {}", model.string(), message);
  }
}

}  // namespace aotc::packager
