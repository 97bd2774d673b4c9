#include <aotc/artifact.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "diagnostics/load.h"
#include "diagnostics/tensor_files/elements.h"
#include "diagnostics/tensor_files/inputs.h"
#include "diagnostics/tensor_files/tensor_file.h"
#include "support/compiler_error.h"

namespace aotc::cli {
namespace {

void printSummary(const Argument& output) {
  constexpr int64_t kShown = 8;
  const Tensor& tensor = output.tensor;
  const std::vector<std::byte> bytes = diagnostics::rowMajorCopy(tensor);
  fmt::print("{}: {}[{}]", output.name, name(tensor.dtype()), fmt::join(tensor.shape(), ", "));
  for (int64_t i = 0; i < std::min(kShown, tensor.numel()); ++i) {
    fmt::print("{}{}", i == 0 ? " = " : " ",
               diagnostics::formatElement(tensor.dtype(), bytes.data(), i));
  }
  fmt::print("{}\n", tensor.numel() > kShown ? " ..." : "");
}

/// The model gets copies of the tensors that it writes to.
std::vector<Argument> argumentsFor(const RunCommand& command, const Entry& entry) {
  if (command.inputs.empty() && !entry.inputs.empty()) {
    throw UserError(
        "input '{}' is missing\n  help: give --inputs FILE, or have `aotc bench` make inputs up",
        entry.inputs[0].name);
  }
  std::vector<std::string> names;
  for (const Port& port : entry.inputs) names.push_back(port.name);
  std::vector<Argument> arguments = diagnostics::readInputs(command.inputs, names);
  for (auto& [name, tensor] : arguments) {
    const size_t position = detail::positionOf(entry.inputs, name);
    if (position == entry.inputs.size() || !entry.inputs[position].written) continue;
    const auto copy = std::make_shared<std::vector<std::byte>>(diagnostics::rowMajorCopy(tensor));
    tensor =
        Tensor::share(std::shared_ptr<void>(copy, copy->data()), tensor.dtype(), tensor.shape());
  }
  return arguments;
}

/// If the model refuses a dtype or a rank, the message says how to mend the file.
Outputs call(const CompiledArtifact& model, const RunCommand& command,
             const std::vector<Argument>& arguments) {
  try {
    return model.run(arguments, {.entry = command.entry, .seed = command.seed});
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const Port& port : model.entry(command.entry).inputs) {
      const auto given = std::ranges::find(arguments, port.name, &Argument::name);
      if (given == arguments.end() || !message.starts_with("input '" + port.name + "':")) continue;
      throw Error(error.code(),
                  message + diagnostics::adviceOn(given->tensor, port.dtype, port.minShape.size()));
    }
    throw;
  }
}

}  // namespace

void execute(const RunCommand& command) {
  refuseReplacing(command.artifact, "the artifact", command.outputs);
  refuseReplacing(command.weights, "the weights", command.outputs);
  for (const auto& file : command.inputs) refuseReplacing(file, "the inputs", command.outputs);
  spdlog::stopwatch watch;
  const auto model = CompiledArtifact::load(command.artifact, loadOptionsFor(command));
  spdlog::debug("loaded in {:.3f} s, for {} with {} threads", watch.elapsed().count(),
                model.info().target, model.info().threads);
  const Entry& entry = model.entry(command.entry);
  if (!command.outputs.empty()) {
    checkOutputFile(command.outputs);
    diagnostics::checkWritable(command.outputs, entry.outputs);
  }
  const std::vector<Argument> arguments = argumentsFor(command, entry);

  watch.reset();
  const Outputs results = call(model, command, arguments);
  spdlog::debug("ran in {:.3f} s", watch.elapsed().count());

  std::vector<Argument> outputs;
  outputs.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i)
    outputs.emplace_back(entry.outputs[i].name, results[i]);
  if (command.outputs.empty()) {
    std::ranges::for_each(outputs, printSummary);
  } else {
    diagnostics::writeTensors(command.outputs, outputs);
  }
}

}  // namespace aotc::cli
