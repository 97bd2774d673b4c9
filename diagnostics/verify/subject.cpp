#include "diagnostics/verify/subject.h"

#include <fmt/format.h>

#include "packager/provenance.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::diagnostics::verify {

Subject::Subject(std::shared_ptr<loader::Model> model, const format::Metadata& build, int entry)
    : model_(std::move(model)),
      build_(build),
      position_(entry),
      provenance_(packager::provenanceOf(build.entries(entry), build)),
      session_(model_) {
  if (model_->hasWeights()) return;
  throw UserError("it was exported with --weights external\n  help: give --weights-file");
}

Outcome Subject::call(const Tensors& inputs, uint64_t seed, const Observe& observe) {
  Outcome outcome;
  std::vector<aotc_argument> arguments;
  for (const loader::Port& port : loaded().inputPorts()) {
    const size_t i = arguments.size();
    const auto given = inputs.find(keyOf(kInput, i));
    if (given == inputs.end()) throw UserError("there is no tensor for input '{}'", port.name);
    aotc_tensor tensor = given->second.raw();
    if (port.written != 0) {
      tensor = outcome.results.emplace(keyOf(kWritten, i), copyOf(tensor)).first->second.raw();
    }
    arguments.push_back({nullptr, tensor, port.written != 0 ? uint32_t{AOTC_WRITABLE} : 0U});
  }

  const format::Entry* routine = &entry();
  std::optional<format::Provenance> special;
  if (const loader::Entry& chosen = loaded().specializedFor(arguments); &chosen != &loaded()) {
    const auto position = static_cast<int>(&chosen - loaded().specializations.data());
    routine = &entry().specializations(position);
    special = packager::provenanceOf(*routine, build_, &provenance_);
  }
  TensorObserver observer(*model_, build_, *routine, special ? *special : provenance_, observe);
  std::vector<aotc_buffer*> outputs(loaded().output_count);
  try {
    session_.run({arguments,
                  {.entry = loaded().name, .seed = &seed},
                  outputs,
                  observe ? &observer : nullptr});
  } catch (const support::Error& error) {
    if (error.code() != support::Code::BadInput) throw;
    observer.finish();
    return {.error = error.what()};
  }
  std::vector<Tensor> owned;
  std::ranges::transform(outputs, std::back_inserter(owned), Tensor::adopt);
  observer.finish();
  for (size_t i = 0; i < owned.size(); ++i) {
    outcome.results.emplace(keyOf(kOutput, i), fetch(*model_, owned[i].raw()));
  }
  outcome.results.merge(state());
  return outcome;
}

std::optional<Difference> Subject::differenceFrom(const Tensors& expected, const Tensors& inputs,
                                                  const Tensors& state, bool isRandom) {
  constexpr uint64_t kSeeds = 3;
  std::optional<Difference> difference;
  for (uint64_t seed = 0; seed == 0 || (difference && isRandom && seed < kSeeds); ++seed) {
    setState(state);
    const auto [results, error] = call(inputs, seed);
    difference = error.empty() ? firstDifference(results, expected) : Difference{"", error};
  }
  return difference;
}

Tensors Subject::state() {
  Tensors tensors;
  for (const loader::StateTensor& state : model_->state()) {
    tensors.emplace(keyOf(kState, state.name), Tensor::adopt(session_.read(state.name).release()));
  }
  return tensors;
}

void Subject::setState(const Tensors& tensors) {
  for (const loader::StateTensor& state : model_->state()) {
    const auto found = tensors.find(keyOf(kState, state.name));
    if (found != tensors.end()) session_.write(state.name, found->second.raw());
  }
}

std::string Subject::explain(const Difference& difference) const {
  if (difference.key.empty()) return "the call fails, where eager's does not: " + difference.text;
  return nameOf(difference.key) + " " + difference.text;
}

std::set<std::string> Subject::roughAmong(const Tensors& results, const Tensors& expected) const {
  std::set<std::string> names;
  for (const auto& [key, tensor] : results) {
    const auto eager = expected.find(key);
    if (eager != expected.end() && !agreesClosely(tensor, eager->second)) names.insert(nameOf(key));
  }
  return names;
}

std::string Subject::nameOf(std::string_view key) const {
  if (key.starts_with(kState)) return fmt::format("state '{}'", key.substr(kState.size()));
  const bool isOutput = key.starts_with(kOutput);
  const auto ports = isOutput ? loaded().outputPorts() : loaded().inputPorts();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (key.substr(key.find('/') + 1) != std::to_string(i)) continue;
    return fmt::format("{} '{}'", isOutput ? "output" : "input", ports[i].name);
  }
  return std::string(key);
}

std::string Subject::sizesOf(const Tensors& inputs) const {
  std::vector<std::string> parts;
  for (size_t i = 0; const loader::Port& port : loaded().inputPorts()) {
    const Shape& shape = inputs.at(keyOf(kInput, i++)).shape();
    if (!shape.empty()) parts.push_back(fmt::format("{}={}", port.name, fmt::join(shape, "x")));
  }
  return parts.empty() ? "no sizes" : fmt::format("{}", fmt::join(parts, " "));
}

std::string remarkOnRough(const std::set<std::string>& names) {
  if (names.empty()) return {};
  return fmt::format("; random or sensitive to rounding, and so compared only roughly: {}",
                     fmt::join(names, ", "));
}

}  // namespace aotc::diagnostics::verify
