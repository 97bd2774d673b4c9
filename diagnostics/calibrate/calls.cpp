#include "diagnostics/calibrate/calls.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnostics/calibrate/decoder_inputs.h"
#include "diagnostics/tensor_files/inputs.h"
#include "diagnostics/verify/tensors.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::calibrate {
namespace {

/// Such as "float32[1..64, 3]".
std::string typeOf(const Port& port) {
  std::vector<std::string> sizes;
  for (size_t d = 0; d < port.minShape.size(); ++d) {
    const int64_t min = port.minShape[d];
    const int64_t max = port.maxShape[d];
    sizes.push_back(min == max         ? std::to_string(min)
                    : max == INT64_MAX ? fmt::format("{}..", min)
                                       : fmt::format("{}..{}", min, max));
  }
  return fmt::format("{}[{}]", name(port.dtype), fmt::join(sizes, ", "));
}

std::vector<Argument> inOrderOfPorts(std::vector<Argument> tensors, const Entry& entry) {
  std::vector<std::string> names;
  for (const Port& port : entry.inputs) names.push_back(port.name);
  nameInputs(tensors, names);
  for (const Argument& given : tensors) {
    if (std::ranges::count(names, given.name) > 0) continue;
    throw UserError("there is no input '{}'; the model takes {}{}", given.name,
                    names.empty() ? "none" : "", fmt::join(names, ", "));
  }
  std::vector<Argument> ordered;
  for (const Port& port : entry.inputs) {
    const auto found = std::ranges::find(tensors, port.name, &Argument::name);
    if (found == tensors.end())
      throw UserError("input '{}' is missing: expected {}", port.name, typeOf(port));
    ordered.push_back(*found);
  }
  return ordered;
}

/// Throws unless the port takes the tensor, or with `maySplit` some of its rows.
void checkFits(const Tensor& tensor, const Port& port, bool maySplit) {
  const Shape& shape = tensor.shape();
  bool fits = tensor.dtype() == port.dtype && shape.size() == port.minShape.size();
  for (size_t d = 0; fits && d < shape.size(); ++d) {
    const bool splits = maySplit && d == 0 && port.maxShape[0] > 0;
    fits = shape[d] >= port.minShape[d] && (shape[d] <= port.maxShape[d] || splits);
  }
  if (fits) return;
  throw UserError("input '{}': expected {}, got {}{}", port.name, typeOf(port),
                  verify::typeOf(tensor), adviceOn(tensor, port.dtype, port.minShape.size()));
}

/// Its tensors are in the order of the ports. Those that have too many rows are cut alike, and each
/// piece has the others whole.
std::vector<Sample> splitRows(const Sample& sample, const Entry& entry) {
  const auto rowsOf = [&](size_t i) {
    const Shape& shape = sample.tensors[i].tensor.shape();
    return shape.empty() ? 0 : shape[0];
  };
  std::optional<size_t> lead;
  for (size_t i = 0; i < entry.inputs.size(); ++i) {
    if (rowsOf(i) == 0 || rowsOf(i) <= entry.inputs[i].maxShape[0]) continue;
    if (lead && rowsOf(i) != rowsOf(*lead)) {
      throw UserError("it cannot be split into calls, since '{}' has {} rows and '{}' has {}",
                      entry.inputs[*lead].name, rowsOf(*lead), entry.inputs[i].name, rowsOf(i));
    }
    lead = i;
  }
  if (!lead) return {sample};

  const int64_t rows = rowsOf(*lead);
  int64_t fewest = 1;
  int64_t most = rows;
  std::vector<size_t> batched;
  for (size_t i = 0; i < entry.inputs.size(); ++i) {
    if (rowsOf(i) != rows || entry.inputs[i].minShape[0] == rows) continue;
    batched.push_back(i);
    fewest = std::max(fewest, entry.inputs[i].minShape[0]);
    most = std::min(most, entry.inputs[i].maxShape[0]);
  }
  std::vector<Sample> pieces;
  for (int64_t next = 0; next < rows; next += most) {
    // A last piece that would be too short repeats some rows.
    const int64_t start = std::min(next, rows - fewest);
    const int64_t count = std::min(most, rows - start);
    Sample& piece = pieces.emplace_back(sample);
    piece.origin += count == 1 ? fmt::format(", row {}", start)
                               : fmt::format(", rows {} to {}", start, start + count - 1);
    for (const size_t i : batched)
      piece.tensors[i].tensor = narrowed(sample.tensors[i].tensor, 0, start, count);
  }
  return pieces;
}

}  // namespace

std::vector<Call> callsOf(const Sample& sample, size_t entry, const CompiledArtifact& model) {
  const bool isDecoder = std::ranges::count(model.files(), kCacheSizes) > 0;
  return callsOf(sample, entry, model.entries().at(entry),
                 isDecoder ? blockSizeIn(model.file(kCacheSizes)) : 0);
}

std::vector<Call> callsOf(const Sample& sample, size_t entry, const Entry& signature,
                          int64_t blockSize) {
  const auto checked = [&](std::vector<Argument> tensors, bool maySplit) {
    tensors = inOrderOfPorts(std::move(tensors), signature);
    for (size_t i = 0; i < tensors.size(); ++i)
      checkFits(tensors[i].tensor, signature.inputs[i], maySplit);
    return tensors;
  };
  std::vector<Call> calls;
  if (isPromptFor(sample, signature, blockSize)) {
    for (const Sample& sequence : sequencesOf(sample)) {
      calls.push_back(
          {sequence, entry, checked(decoderInputsFor(sequence, signature, blockSize), false)});
    }
    return calls;
  }
  for (const Sample& piece : splitRows({sample.origin, checked(sample.tensors, true)}, signature))
    calls.push_back({piece, entry, checked(piece.tensors, false)});
  return calls;
}

std::vector<Call> callsOf(const Sample& sample, const CompiledArtifact& model) {
  const std::vector<Entry>& entries = model.entries();
  if (entries.size() == 1)
    return withErrorContext(sample.origin, [&] { return callsOf(sample, 0, model); });
  std::vector<Call> calls;
  std::string causes;
  for (size_t entry = 0; entry < entries.size(); ++entry) {
    try {
      std::ranges::move(callsOf(sample, entry, model), std::back_inserter(calls));
    } catch (const UserError& error) {
      causes += fmt::format("\n  {}: {}", entries[entry].name, error.what());
    }
  }
  if (calls.empty()) throw UserError("{}: it fits no entry point{}", sample.origin, causes);
  return calls;
}

}  // namespace aotc::diagnostics::calibrate
