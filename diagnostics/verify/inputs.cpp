#include "diagnostics/verify/inputs.h"

#include <algorithm>

#include "diagnostics/calibrate/calls.h"
#include "diagnostics/calibrate/decoder_inputs.h"
#include "diagnostics/call_inputs.h"
#include "ir/text.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

/// `size(example, position)` gives each symbol a value, which is then brought into its range.
Shapes shapesWith(const Subject& subject, int64_t (*size)(int64_t, int64_t)) {
  const format::Provenance& provenance = subject.provenance();
  std::vector<ir::Sym> symbols;
  for (const format::Symbol& symbol : provenance.symbols()) {
    int64_t value = symbol.example();
    if (std::ranges::count(provenance.scalars(), symbol.name()) == 0 && value < INT32_MAX) {
      // Export assumes that no size is 0 or 1, and eager need not work there.
      value = std::max({size(value, std::ssize(symbols) % 4), symbol.min(), int64_t{2}});
      value = std::min(value, symbol.max());
    }
    symbols.push_back(ir::Sym::symbol(symbol.name(), {symbol.min(), symbol.max()}, value));
  }
  Shapes shapes = exampleShapes(subject.entry());
  for (int i = 0; std::optional<Shape> & shape : shapes) {
    for (int d = 0; const format::Dimension& dimension : subject.entry().inputs(i++).shape()) {
      if (shape && !dimension.expression().empty()) {
        (*shape)[d] = std::max<int64_t>(ir::parseSize(dimension.expression(), symbols).hint(), 0);
      }
      ++d;
    }
  }
  return shapes;
}

/// As calibration reads them, so that one folder serves both.
std::vector<SampleCall> readSamples(const std::vector<std::filesystem::path>& paths,
                                    const Subject& subject) {
  const Entry signature = detail::entryOf(subject.loaded());
  int64_t blockSize = 0;
  for (const aotc_file& file : subject.model().files()) {
    if (file.name == calibrate::kCacheSizes)
      blockSize = calibrate::blockSizeIn({static_cast<const char*>(file.data), file.size});
  }
  std::vector<SampleCall> calls;
  for (const std::filesystem::path& file : calibrate::listSampleFiles(paths)) {
    const calibrate::Sample sample = calibrate::readSample(file);
    const auto split = [&] { return calibrate::callsOf(sample, 0, signature, blockSize); };
    for (const calibrate::Call& call : withErrorContext(sample.origin, split)) {
      Tensors inputs;
      for (const auto& [name, tensor] : call.inputs)
        inputs.emplace(keyOf(kInput, inputs.size()),
                       tensor.contiguous() ? tensor : copyOf(tensor.raw()));
      calls.push_back({call.sample.origin, std::move(inputs)});
    }
  }
  return calls;
}

}  // namespace

Inputs chooseInputs(const VerifyOptions& options, const Subject& subject,
                    const std::optional<Tensors>& sample, bool zeros) {
  if (!options.samples.empty())
    return {.areChosen = true, .areMadeUp = false, .calls = readSamples(options.samples, subject)};
  std::vector<CallInput> gathered = gatherInputs(options, subject.model(), subject.loaded());
  if (zeros) tryZeros(gathered, subject.loaded());
  Inputs inputs{.areChosen = !options.inputs.empty() || !options.sizes.empty(),
                .areMadeUp = !sample && std::ranges::any_of(gathered, &CallInput::isMadeUp)};
  for (size_t i = 0; i < gathered.size(); ++i) {
    const std::string key = keyOf(kInput, i);
    const Tensor tensor = copyOf(gathered[i].buffer->tensor);
    inputs.sample.emplace(key, gathered[i].isMadeUp && sample ? sample->at(key) : tensor);
    const bool stays = !gathered[i].isMadeUp || subject.loaded().inputPorts()[i].scalar != 0;
    inputs.shapes.push_back(stays ? std::nullopt : std::optional(tensor.shape()));
  }
  return inputs;
}

std::vector<std::vector<Shapes>> otherSizes(const Subject& subject) {
  // Symbols get different values, so that code which confuses two of them shows it.
  std::vector<std::vector<Shapes>> all = {
      {shapesWith(subject, [](int64_t x, int64_t i) { return std::min(2 + i, x - 1); }),
       shapesWith(subject, [](int64_t x, int64_t) { return x / 2; })},
      {shapesWith(subject, [](int64_t x, int64_t i) { return x + 3 + 2 * i; }),
       shapesWith(subject, [](int64_t x, int64_t) { return 2 * x; })}};
  for (const format::Entry& special : subject.entry().specializations()) {
    all.push_back({exampleShapes(special)});
  }
  return all;
}

}  // namespace aotc::diagnostics::verify
