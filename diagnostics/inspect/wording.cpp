#include "diagnostics/inspect/wording.h"

#include <fmt/format.h>

#include <llvm/Support/ConvertUTF.h>
#include <algorithm>
#include <map>
#include <set>

#include "diagnostics/inspect/accepted_sizes.h"
#include "diagnostics/inspect/guards.h"
#include "diagnostics/units.h"
#include "loader/format/container.h"
#include "loader/format/dtypes.h"

namespace aotc::diagnostics::inspect {
namespace {

using format::Work;

template <typename Items>
std::string joined(const Items& items, std::string_view separator = ", ") {
  return fmt::format("{}", fmt::join(items, separator));
}

/// The length of the printable character that starts the text, or 0.
size_t printableLength(std::string_view text) {
  const auto* start = reinterpret_cast<const llvm::UTF8*>(text.data());
  const llvm::UTF8* end = start;
  llvm::UTF32 point = 0;
  const bool isValid = llvm::convertUTF8Sequence(&end, start + text.size(), &point,
                                                 llvm::strictConversion) == llvm::conversionOK;
  const bool isControl = point < ' ' || (point >= 0x7f && point < 0xa0);
  return isValid && !isControl ? end - start : 0;
}

std::string nameOf(format::DType dtype) {
  const loader::DTypeInfo* known = loader::findDType(&loader::DTypeInfo::number, dtype);
  return known != nullptr && known->isNative() ? known->name
                                               : fmt::format("dtype {}", static_cast<int>(dtype));
}

std::string describe(const format::Port& port) {
  return fmt::format("{}: {}{}", port.name(), typeOf(port), port.written() ? ", written" : "");
}

/// Such as "1 <= s0 <= 64".
std::string describeRange(const std::string& expression, int64_t min, int64_t max) {
  return fmt::format("{}{}{}", min == INT64_MIN ? "" : fmt::format("{} <= ", min), expression,
                     max == INT64_MAX ? "" : fmt::format(" <= {}", max));
}

/// A guard's message is worded as a failure, so it is the second choice.
std::vector<std::string> describeGuards(const Routine& routine) {
  const auto& guards = routine.provenance.guards();
  std::vector<std::string> messages;
  for (const format::Guard& guard : guards) messages.push_back(guard.message());
  try {
    const Sizes sizes(routine);
    std::vector<ir::Sym> conditions;
    for (const format::Guard& guard : guards) conditions.push_back(sizes.of(guard));
    const auto [minimums, kept] = shortenGuards(conditions, sizes.inputSymbols());
    std::vector<std::string> texts;
    for (const ir::Sym& minimum : minimums)
      texts.push_back(asComparison(minimum).value_or(minimum.str()));
    for (const size_t i : kept) texts.push_back(asComparison(conditions[i]).value_or(messages[i]));
    return texts;
  } catch (const UserError&) {
    return messages;  // A later release may have written them.
  }
}

std::string describeWeights(const Artifact& artifact) {
  const format::Weights& weights = artifact.metadata.weights();
  std::string text = formatBytes(artifact.weightBytes);
  if (artifact.isCompressed) text += " when expanded";
  if (weights.external())
    text += fmt::format(" embedded, {} once a checkpoint is loaded", formatBytes(weights.bytes()));
  return text;
}

std::string describeParameters(const format::Weights& weights) {
  double elements = 0;
  for (const format::Parameter& parameter : weights.parameters()) {
    double own = 1;
    for (const int64_t size : parameter.shape()) own *= static_cast<double>(size);
    elements += own;
  }
  return fmt::format("{}, with {} elements",
                     counted(weights.parameters_size(), "tensor", "tensors"),
                     elements < 1e6 ? fmt::format("{:.0f}", elements)
                                    : fmt::format("{:.1f} million", elements / 1e6));
}

void addVerdict(const packager::DryRun& archive, Rows& rows) {
  if (archive.isNative()) return rows.push_back({"native", "yes, it compiles with no fallback"});
  if (archive.problem.empty())
    return rows.push_back({"native", "no: it compiles, but calls foreign operators"});
  if (archive.refusals.empty()) {
    rows.push_back({"native", "no: it cannot be compiled"});
    std::string label = "  problem";
    for (std::string_view rest = archive.problem; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rows.push_back({std::exchange(label, ""), std::string(line)});
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    }
    return;
  }
  rows.push_back({"native", "no: rewrite what is refused, or export with --allow-fallback"});
  for (const auto& [op, reason, sources] : archive.refusals) {
    rows.push_back(
        {"  refused", op + ": " + (reason.empty() ? "aotc has no such operator" : reason)});
    for (const std::string& source : sources) rows.push_back({"    at", source});
  }
}

/// Such as "gelu" for "aten.gelu.default".
std::string_view shortName(std::string_view op) {
  if (std::ranges::count(op, '.') == 2) op = op.substr(0, op.rfind('.'));
  for (const std::string_view space : {"aten.", "higher_order."}) {
    if (op.starts_with(space)) op.remove_prefix(space.size());
  }
  return op;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printableLength(text);
    result += length == 0 ? fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]))
                          : std::string(text.substr(0, length));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string counted(size_t count, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

std::string typeOf(const format::Port& port) {
  if (port.kind() == format::Port::SCALAR) return nameOf(port.dtype()) + " scalar";
  std::vector<std::string> sizes;
  for (const format::Dimension& size : port.shape())
    sizes.push_back(size.min() == size.max() ? std::to_string(size.min()) : size.expression());
  return fmt::format("{}[{}]{}", nameOf(port.dtype()), joined(sizes),
                     port.is_complex() ? ", complex" : "");
}

std::string typeOf(const format::State& state) {
  std::vector<std::string> sizes;
  for (const int64_t size : state.shape()) sizes.push_back(std::to_string(size));
  if (const int64_t rows = state.rows_per_block(); rows != 0 && !sizes.empty())
    sizes[0] = rows == 1 ? "blocks" : fmt::format("{}*blocks", rows);
  return fmt::format("{}[{}]", nameOf(state.dtype()), joined(sizes));
}

std::string typeOf(const format::Parameter& parameter) {
  return fmt::format("{}[{}]", nameOf(parameter.dtype()), joined(parameter.shape()));
}

std::string nameOf(const format::Metadata& build) {
  return build.device() + (build.rank_count() > 1 ? fmt::format(", rank {}", build.rank()) : "");
}

std::string optionOf(const format::Metadata& build, std::string_view key) {
  const auto found = std::ranges::find(build.options(), key, &format::Label::key);
  return found == build.options().end() ? "" : found->value();
}

std::string sizesOf(const Routine& specialization) {
  const auto& own = specialization.entry->inputs();
  const auto& general = specialization.general->inputs();
  std::vector<std::string> ports;
  for (int i = 0; i < std::min(own.size(), general.size()); ++i) {
    if (typeOf(own[i]) != typeOf(general[i])) ports.push_back(describe(own[i]));
  }
  return joined(ports, "; ");
}

Rows rowsOf(const Subject& subject) {
  const format::Metadata& first = subject.metadata();
  if (subject.archive) {
    Rows rows = {{"archive", "torch.export"},
                 {"torch", first.torch_version()},
                 {"weights", formatBytes(subject.archive->weightBytes)}};
    addVerdict(*subject.archive, rows);
    return rows;
  }
  const Artifact& artifact = subject.artifact.value();
  Rows rows = {{"artifact", fmt::format("{}, format {}, ABI {}", artifact.form,
                                        container::kFormatVersion, first.abi_version())},
               {"content id", artifact.contentId},
               {"compiler", "aotc " + first.compiler_version()},
               {"torch", first.torch_version()},
               {"source", first.source_hash()},
               {"code", formatBytes(artifact.codeBytes)},
               {"weights", describeWeights(artifact)}};
  for (const format::Label& label : first.labels())
    rows.push_back({"label", label.key() + "=" + label.value()});
  for (const format::File& file : first.files())
    rows.push_back({"file", fmt::format("{} ({})", file.name(), formatBytes(file.bytes()))});
  return rows;
}

Rows rowsOf(const Subject& subject, const Build& build) {
  const format::Metadata& metadata = *build.metadata;
  Rows rows;
  const auto addList = [&rows](const char* label, const auto& items) {
    if (!items.empty()) rows.push_back({label, joined(items)});
  };
  if (subject.builds.size() > 1) {
    rows.push_back({"build", fmt::format("{}: {} of weights, for {}", nameOf(metadata),
                                         formatBytes(metadata.weights().bytes()),
                                         optionOf(metadata, "target"))});
  }
  if (subject.artifact) rows.push_back({"parameters", describeParameters(metadata.weights())});
  addList("cubins", metadata.cuda_targets());
  addList("libraries", metadata.cuda_libraries());
  addList("needs", metadata.required_features());
  for (const format::Label& option : metadata.options())
    rows.push_back({"option", option.key() + "=" + option.value()});
  if (metadata.blocks() != 0)
    rows.push_back({"blocks", fmt::format("{} by default", metadata.blocks())});
  for (const format::State& state : metadata.state())
    rows.push_back({"state", state.name() + ": " + typeOf(state)});
  return rows;
}

Rows signatureOf(const Routine& routine) {
  const format::Entry& entry = *routine.entry;
  Rows rows;
  Rows ranges;
  std::set<std::string> known;
  const auto addRange = [&](const std::string& expression, int64_t min, int64_t max) {
    if (min == max || (min == INT64_MIN && max == INT64_MAX)) return;
    if (known.insert(expression).second)
      ranges.push_back({"  where", describeRange(expression, min, max)});
  };
  const auto addPorts = [&](const char* label, const auto& ports) {
    for (const format::Port& port : ports) {
      rows.push_back({label, describe(port)});
      for (const format::Dimension& size : port.shape()) {
        if (size.min() > 0 || size.max() < INT64_MAX)
          addRange(size.expression(), size.min(), size.max());
      }
    }
  };

  addPorts("  input", entry.inputs());
  for (int i = 0; i < entry.inputs_size(); ++i) {
    const std::string& scalar = routine.provenance.scalars(i);
    if (scalar.empty() || entry.inputs(i).dtype() != format::INT64) continue;
    rows[i].text += " " + scalar;
    for (const format::Symbol& symbol : routine.provenance.symbols()) {
      if (symbol.name() == scalar) addRange(scalar, symbol.min(), symbol.max());
    }
  }
  for (const format::Leaf& leaf : entry.input_leaves()) {
    if (leaf.has_constant()) rows.push_back({"  fixed", leaf.name() + " = " + leaf.constant()});
  }
  addPorts("  output", entry.outputs());
  rows.insert(rows.end(), ranges.begin(), ranges.end());
  for (const std::string& guard : describeGuards(routine)) {
    if (known.insert(guard).second) rows.push_back({"  guard", guard});
  }
  return rows;
}

Rows totalsOf(const Routine& routine) {
  const format::Entry& entry = *routine.entry;
  Rows rows;
  std::vector<std::string> targets;
  for (const format::Variant& variant : entry.variants()) targets.push_back(variant.target());
  if (!targets.empty()) rows.push_back({"  targets", joined(targets)});
  rows.push_back({"  kernels", fmt::format("{} distinct, {} per call", entry.kernels_size(),
                                           counted(entry.launches_size(), "launch", "launches"))});
  rows.push_back({"  arena", formatBytes(entry.example_arena_bytes()) + " at the example's sizes"});
  size_t copies = 0;
  uint64_t bytes = 0;
  for (const Work& work : routine.provenance.launches()) {
    copies += work.copy() != Work::NOT_A_COPY ? 1 : 0;
    bytes += work.copied_bytes();
  }
  rows.push_back({"  copies", copies == 0 ? "none"
                                          : fmt::format("{}, {} at the example's sizes",
                                                        counted(copies, "launch", "launches"),
                                                        formatBytes(bytes))});
  return rows;
}

Rows foreignOperatorsOf(const Build& build) {
  Rows rows;
  for (uint32_t callee = 0; const auto& op : build.metadata->foreign_operators()) {
    rows.insert(rows.end(), {{"operator", op.schema()}, {"  layout", op.layout()}});
    for (const format::ForeignCall& call : build.metadata->foreign_calls()) {
      if (call.callee() != callee) continue;
      const int64_t bytes = call.copied_bytes();
      rows.push_back({"  call", (bytes == 0 ? "no copy" : fmt::format("{} bytes copied", bytes)) +
                                    (call.source().empty() ? "" : ", at " + call.source())});
    }
    ++callee;
  }
  return rows;
}

std::string operatorsOf(const Routine& routine, const Work& work) {
  std::vector<std::string_view> all;
  for (const uint32_t node : work.nodes())
    all.push_back(shortName(routine.text(routine.node(node).op())));
  std::vector<std::string> distinct;
  std::set<std::string_view> seen;
  for (const std::string_view op : all) {
    if (!seen.insert(op).second) continue;
    const auto count = std::ranges::count(all, op);
    distinct.push_back(count == 1 ? std::string(op) : fmt::format("{} {}", count, op));
  }
  return joined(distinct);
}

std::string_view causeOfCopy(const Work& work) {
  switch (work.copy()) {
    case Work::NOT_A_COPY: return "";
    case Work::OUTPUT: return "an output has memory of its own";
    case Work::OPERAND: return "a kernel needs its operand dense or padded";
    case Work::FOREIGN: return "a foreign operator needs other strides or its own memory";
    case Work::JOIN: return "the model concatenates or pads";
    case Work::WRITE: return "the model writes to a tensor";
    case Work::OLD_CONTENTS: return "what a write replaces is still needed";
    case Work::WRITE_BACK: return "new contents go back to an input or to state";
    case Work::CONTROL_FLOW: return "a branch or a loop passes a value on";
    default: return "the elements are needed in another order";
  }
}

bool namesRunners(const Build& build) {
  const auto isOffered = [](const format::Kernel& kernel) { return !kernel.library().empty(); };
  // The first release named the libraries of a build, but not their kernels.
  return build.metadata->device() == "cuda" &&
         (build.metadata->cuda_libraries().empty() ||
          std::ranges::any_of(build.routines, [&](const Routine& routine) {
            return std::ranges::any_of(routine.entry->kernels(), isOffered);
          }));
}

std::string runnerOf(const format::Kernel& kernel) {
  if (kernel.library() == "cublasLt") return "cuBLASLt";
  if (kernel.library() == "cudnn") return "cuDNN";
  if (kernel.library() == "cufft") return "cuFFT";
  return kernel.library().empty() ? "aotc" : kernel.library();
}

std::vector<KernelUse> kernelUsesOf(const Routine& routine) {
  std::vector<KernelUse> uses;
  std::map<std::pair<const format::Kernel*, std::string>, size_t> positions;
  for (int launch = 0; launch < routine.entry->launches_size(); ++launch) {
    const format::Kernel* kernel = &routine.kernelOf(launch);
    const std::string operators = operatorsOf(routine, routine.provenance.launches(launch));
    const auto [found, isNew] = positions.try_emplace({kernel, operators}, uses.size());
    if (isNew) uses.push_back({kernel, operators});
    uses[found->second].launches.push_back(launch);
  }
  return uses;
}

}  // namespace aotc::diagnostics::inspect
