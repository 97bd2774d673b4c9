// What the compiler runs when it needs libtorch:
//
//   aotc-torch OUTPUT schemas [LIBRARY...] -- [OPERATOR...]
//   aotc-torch OUTPUT trace [LIBRARY...] -- MODEL DATA [NAME CODE BITS RANK SIZE...]...
//
// The first writes a file of schemas, and the second the archive of a TorchScript model, traced on
// inputs that lie one after another in DATA. After a failure, OUTPUT holds the message.
#include <aotc/trace.h>
#include <dlfcn.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <fstream>
#include <span>

#include "loader/torch/include/aotc/torch_types.h"
#include "loader/torch/plugin.h"

namespace aotc::plugin {
namespace {

using Words = std::span<const std::string>;

void writeSchemas(const std::string& output, Words names) {
  std::ofstream file(output);
  for (const std::string& name : names) {
    if (const char* line = aotc_torch_query_v1()->describe_operator(name.c_str()))
      file << line << '\n';
  }
  TORCH_CHECK(file.flush().good(), "cannot write ", output);
}

/// Each with its name, which may be empty.
std::vector<std::pair<std::string, at::Tensor>> readInputs(const std::string& path, Words words) {
  std::ifstream data(path, std::ios::binary);
  std::vector<std::pair<std::string, at::Tensor>> inputs;
  while (words.size() >= 4) {
    const auto number = [&](size_t at) { return std::stoll(words[at]); };
    const aotc_dtype dtype{static_cast<uint8_t>(number(1)), static_cast<uint8_t>(number(2)), 1};
    std::vector<int64_t> shape(number(3));
    TORCH_CHECK(words.size() >= 4 + shape.size(), "an input lacks its sizes");
    for (size_t d = 0; d < shape.size(); ++d) shape[d] = number(4 + d);
    const at::Tensor tensor = at::empty(shape, detail::toTorch(dtype));
    data.read(static_cast<char*>(tensor.data_ptr()), static_cast<std::streamsize>(tensor.nbytes()));
    TORCH_CHECK(data.good(), "cannot read ", path);
    inputs.emplace_back(words[0], tensor);
    words = words.subspan(4 + shape.size());
  }
  return inputs;
}

/// The stack of TorchScript's interpreter, in the Python source if the model remembers that.
std::string scriptStack() {
  std::string text;
  for (const torch::jit::StackEntry& entry : torch::jit::currentCallstack()) {
    const auto place = entry.range.file_line_col();
    if (!place) continue;
    text += c10::str("  File \"", std::get<0>(*place), "\", line ", std::get<1>(*place), ", in ",
                     entry.filename, "\n");
  }
  return text;
}

void traceScript(const std::string& output, Words words) {
  TORCH_CHECK(words.size() >= 2, "a model and its inputs are needed");
  torch::jit::Module module = torch::jit::load(words[0], c10::Device(c10::kCPU));
  const torch::jit::Method forward = module.get_method("forward");
  const c10::FunctionSchema& schema = forward.function().getSchema();
  const std::span parameters = std::span(schema.arguments()).subspan(1);

  TraceOptions options{.stack = scriptStack};
  for (const auto& [name, value] : module.named_parameters())
    options.weights.emplace_back(name, value);
  for (const auto& [name, value] : module.named_buffers())
    options.weights.emplace_back(name, value);
  std::vector<std::pair<std::string, at::Tensor>> given = readInputs(words[1], words.subspan(2));
  for (size_t i = 0; i < std::min(given.size(), parameters.size()); ++i) {
    if (given[i].first.empty()) given[i].first = parameters[i].name();
  }
  std::vector<at::Tensor> inputs;
  for (const c10::Argument& parameter : parameters) {
    const auto found =
        std::ranges::find(given, parameter.name(), [](const auto& x) { return x.first; });
    TORCH_CHECK(found != given.end() || parameter.default_value(), "--inputs lacks '",
                parameter.name(), "' of ", schema);
    if (found == given.end()) continue;
    options.inputNames.push_back(parameter.name());
    inputs.push_back(found->second);
    given.erase(found);
  }
  TORCH_CHECK(given.empty(), "--inputs has a tensor '", given[0].first, "' that ", schema,
              " does not take");

  // Its fusers would run code that the dispatcher never sees.
  const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
  const auto run = [&](const std::vector<at::Tensor>& tensors) {
    torch::jit::Kwargs named;
    for (size_t i = 0; i < tensors.size(); ++i) named.emplace(options.inputNames[i], tensors[i]);
    return forward({}, named);
  };
  trace(run, inputs, options).save(output);
}

void run(const std::string& output, Words words) {
  if (const char* problem = aotc_torch_query_v1()->check_version()) {
    throw std::runtime_error(std::string(AOTC_TORCH_PLUGIN_FILE " ") + problem +
                             AOTC_TORCH_HOW_TO_BUILD);
  }
  const auto end = std::ranges::find(words, "--");
  TORCH_CHECK(end != words.end() && end != words.begin(), "a command and `--` are needed");
  for (const std::string& library : Words(words.begin() + 1, end)) {
    TORCH_CHECK(dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW) != nullptr,
                "cannot load the operator library: ", dlerror());
  }
  TORCH_CHECK(words[0] == "schemas" || words[0] == "trace", "there is no command ", words[0]);
  (words[0] == "trace" ? traceScript : writeSchemas)(output, {end + 1, words.end()});
}

}  // namespace
}  // namespace aotc::plugin

int main(int argc, char** argv) {
  if (argc < 4) {
    std::fputs("this program is for `aotc export` to run\n", stderr);
    return 2;
  }
  try {
    aotc::plugin::run(argv[1], std::vector<std::string>(argv + 2, argv + argc));
    return 0;
  } catch (const c10::Error& error) {
    std::ofstream(argv[1]) << error.what_without_backtrace();
  } catch (const std::exception& error) {
    std::ofstream(argv[1]) << error.what();
  }
  return 1;
}
