#include <aotc/artifact.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <cstring>

#include "cli/commands.h"
#include "cli/halves.h"
#include "cli/inputs.h"
#include "cli/load_options.h"
#include "cli/output.h"
#include "cli/tensor_file.h"
#include "support/compiler_error.h"

namespace aotc::cli {
namespace {

template <typename T>
T elementAt(const std::vector<std::byte>& bytes, size_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

std::string formatElement(DType dtype, const std::vector<std::byte>& bytes, size_t index) {
  const auto real = [](double value) { return fmt::format("{:.6g}", value); };
  switch (dtype) {
    case DType::Bool: return elementAt<uint8_t>(bytes, index) != 0 ? "true" : "false";
    case DType::UInt8: return std::to_string(elementAt<uint8_t>(bytes, index));
    case DType::UInt16: return std::to_string(elementAt<uint16_t>(bytes, index));
    case DType::UInt32: return std::to_string(elementAt<uint32_t>(bytes, index));
    case DType::UInt64: return std::to_string(elementAt<uint64_t>(bytes, index));
    case DType::Int8: return std::to_string(elementAt<int8_t>(bytes, index));
    case DType::Int16: return std::to_string(elementAt<int16_t>(bytes, index));
    case DType::Int32: return std::to_string(elementAt<int32_t>(bytes, index));
    case DType::Int64: return std::to_string(elementAt<int64_t>(bytes, index));
    case DType::BFloat16: return real(fromBFloat16(elementAt<uint16_t>(bytes, index)));
    case DType::Float16: return real(fromFloat16(elementAt<uint16_t>(bytes, index)));
    case DType::Float32: return real(elementAt<float>(bytes, index));
    case DType::Float64: return real(elementAt<double>(bytes, index));
  }
  return "?";
}

void printSummary(const Argument& output) {
  constexpr int64_t kShown = 8;
  const Tensor& tensor = output.tensor;
  const std::vector<std::byte> bytes = rowMajorCopy(tensor);
  fmt::print("{}: {}[{}]", output.name, name(tensor.dtype()), fmt::join(tensor.shape(), ", "));
  for (int64_t i = 0; i < std::min(kShown, tensor.numel()); ++i) {
    fmt::print("{}{}", i == 0 ? " = " : " ", formatElement(tensor.dtype(), bytes, i));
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
  std::vector<Argument> arguments = readInputs(command.inputs, names);
  for (auto& [name, tensor] : arguments) {
    const size_t position = detail::positionOf(entry.inputs, name);
    if (position == entry.inputs.size() || !entry.inputs[position].written) continue;
    const auto copy = std::make_shared<std::vector<std::byte>>(rowMajorCopy(tensor));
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
                  message + adviceOn(given->tensor, port.dtype, port.minShape.size()));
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
  if (!command.outputs.empty()) checkWritable(command.outputs, entry.outputs);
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
    writeTensors(command.outputs, outputs);
  }
}

}  // namespace aotc::cli
