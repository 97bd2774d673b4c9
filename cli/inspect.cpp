// Gathers a report as JSON, and prints either that or a summary of it.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/text.h"
#include "exporter/pt2/reader.h"
#include "ir/complex.h"
#include "ir/error.h"
#include "loader/container.h"
#include "loader/error.h"
#include "loader/metadata.h"

namespace aotc::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

Json reportOnArtifact(const fs::path& path) {
  try {
    const container::Container artifact = container::read(path, {}, *loader::ThreadPool::shared());
    Json report = {{"kind", "artifact"},
                   {"format", artifact.format == container::Format::Binary ? "binary" : "unpacked"},
                   {"format_version", container::kFormatVersion},
                   {"content_id", artifact.contentId()},
                   {"compressed", artifact.wasCompressed},
                   {"code_bytes", loader::sizeOf(artifact.part(container::kCodePart).pieces)},
                   {"weight_bytes", artifact.bytes(container::kWeightsPart).size()}};
    report.update(Json::parse(loader::Metadata(artifact.bytes(container::kMetadataPart)).toJson()));
    return report;
  } catch (const loader::Error& error) {
    throw UserError("{}: {}", path.string(), error.what());
  }
}

/// In the form that an artifact's metadata has.
Json portOf(const exporter::Leaf& leaf, const ir::Tensor& tensor) {
  Json shape = Json::array();
  for (const ir::Sym& size : tensor.shape) {
    shape.push_back({{"min", std::max<int64_t>(size.bounds().min, 0)},
                     {"max", size.bounds().max},
                     {"expression", size.constant() ? "" : size.str()},
                     {"example", size.hint()}});
  }
  const ProtobufCEnumValue* dtype = protobuf_c_enum_descriptor_get_value(
      &aotc__format__dtype__descriptor, static_cast<int>(tensor.dtype));
  return {{"name", leaf.name},
          {"kind", leaf.isScalar ? "SCALAR" : "TENSOR"},
          {"dtype", dtype->name},
          {"shape", shape},
          {"is_complex", leaf.isComplex}};
}

void addPorts(Json& entry, const std::string& side, const std::vector<exporter::Leaf>& leaves,
              const std::vector<ir::Value>& values, const ir::Graph& graph) {
  Json ports = Json::array();
  Json listed = Json::array();
  for (const exporter::Leaf& leaf : leaves) {
    if (leaf.constant) {
      listed.push_back({{"name", leaf.name}, {"constant", *leaf.constant}});
    } else {
      listed.push_back({{"name", leaf.name}, {"port", ports.size()}});
      ports.push_back(portOf(leaf, asReal(graph[values.at(ports.size())])));
    }
  }
  entry[side + "s"] = ports;
  entry[side + "_leaves"] = listed;
}

void countOperators(const ir::Block& block, std::map<std::string, int>& counts) {
  for (const ir::Node& node : block.nodes) {
    ++counts[node.op];
    ir::forEachLeaf(node, [&counts](const ir::Arg& arg) {
      if (const auto* nested = arg.getIf<std::shared_ptr<const ir::Block>>()) {
        countOperators(**nested, counts);
      }
    });
  }
}

Json reportOnArchive(const fs::path& path) {
  const exporter::Program program = exporter::readArchive(path);
  const ir::Graph& graph = program.graph;
  std::vector<ir::Value> arguments;
  std::map<const std::byte*, int64_t> storageBytes;  // Tied weights count once.
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const ir::Value value = graph.body.parameters[i];
    if (graph.inputs[i].role == ir::Role::Argument) {
      arguments.push_back(value);
    } else if (const auto weight = program.weights.find(value); weight != program.weights.end()) {
      int64_t& bytes = storageBytes[weight->second.storage];
      bytes = std::max(bytes, product(graph[value].shape).hint() * byteSize(graph[value].dtype));
    }
  }
  int64_t weightBytes = 0;
  for (const auto& [storage, bytes] : storageBytes) weightBytes += bytes;

  Json entry = {{"name", "forward"}};
  addPorts(entry, "input", program.signature.inputs, arguments, graph);
  addPorts(entry, "output", program.signature.outputs, graph.body.results, graph);
  std::map<std::string, int> operators;
  countOperators(graph.body, operators);
  return {{"kind", "archive"},
          {"torch_version", program.torchVersion},
          {"weight_bytes", weightBytes},
          {"entries", Json::array({entry})},
          {"operators", operators}};
}

bool isArchive(const fs::path& path) {
  std::string start(2, '\0');
  if (fs::is_regular_file(path)) std::ifstream(path).read(start.data(), std::ssize(start));
  return start == "PK" || (path.extension() == ".pt2" && start != "\177E");
}

std::string textOf(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// Such as "x: float32[s0, 3]". The ranges of its sizes are added to `ranges`.
std::string describePort(const Json& port, std::map<std::string, std::string>& ranges) {
  std::vector<std::string> sizes;
  for (const Json& size : port.at("shape")) {
    if (size.is_number() || size.at("min") == size.at("max")) {
      sizes.push_back(textOf(size.is_number() ? size : size.at("min")));
      continue;
    }
    sizes.push_back(size.at("expression"));
    const std::string upper = size.at("max") == INT64_MAX ? "" : " <= " + textOf(size.at("max"));
    ranges.emplace(sizes.back(),
                   fmt::format("{} <= {}{}", textOf(size.at("min")), sizes.back(), upper));
  }
  std::string dtype = port.at("dtype");
  for (char& letter : dtype) letter = static_cast<char>(std::tolower(letter));
  const std::string shape =
      port.value("kind", "") == "SCALAR" ? " scalar" : fmt::format("[{}]", fmt::join(sizes, ", "));
  return fmt::format("{}: {}{}{}{}", textOf(port.at("name")), dtype, shape,
                     port.value("is_complex", false) ? ", complex" : "",
                     port.value("written", false) ? ", written" : "");
}

void printEntry(const Json& entry) {
  fmt::print("\n");
  printRow("entry", textOf(entry.at("name")));
  std::map<std::string, std::string> ranges;
  for (const Json& port : entry.at("inputs")) printRow("  input", describePort(port, ranges));
  for (const Json& leaf : entry.at("input_leaves")) {
    if (!leaf.contains("constant")) continue;
    printRow("  fixed", textOf(leaf.at("name")) + " = " + textOf(leaf.at("constant")));
  }
  for (const auto& [expression, range] : ranges) printRow("  where", range);
  for (const Json& port : entry.at("outputs")) printRow("  output", describePort(port, ranges));
  if (!entry.contains("variants")) return;

  std::vector<std::string> targets;
  for (const Json& variant : entry.at("variants")) targets.push_back(variant.at("target"));
  printRow("  targets", fmt::format("{}", fmt::join(targets, ", ")));
  int64_t launches = 0;
  for (const Json& kernel : entry.at("kernels")) launches += kernel.at("launches").get<int64_t>();
  printRow("  kernels",
           fmt::format("{} distinct, {} launches per call", entry.at("kernels").size(), launches));
  printRow("  arena", formatBytes(entry.at("example_arena_bytes")) + " at the example's sizes");
  for (const Json& special : entry.at("specializations")) {
    std::vector<std::string> ports;
    for (size_t i = 0; i < entry.at("inputs").size() && i < special.at("inputs").size(); ++i) {
      const std::string port = describePort(special.at("inputs")[i], ranges);
      if (port != describePort(entry.at("inputs")[i], ranges)) ports.push_back(port);
    }
    printRow("  variant", fmt::format("{}", fmt::join(ports, "; ")));
  }
}

std::string describeWeights(const Json& report) {
  std::string text = formatBytes(report.at("weight_bytes"));
  if (report.value("compressed", false)) text += " when expanded";
  if (!report.value(Json::json_pointer("/weights/external"), false)) return text;
  return fmt::format("{} embedded, {} once a checkpoint is loaded", text,
                     formatBytes(report.at("weights").at("bytes")));
}

void printForeignOperators(const Json& report) {
  const Json operators = report.value("foreign_operators", Json::array());
  int64_t total = 0;
  for (size_t i = 0; i < operators.size(); ++i) {
    fmt::print("\n");
    printRow("operator", textOf(operators[i].at("schema")));
    printRow("  layout", textOf(operators[i].at("layout")));
    for (const Json& call : report.at("foreign_calls")) {
      if (call.at("callee") != i) continue;
      const int64_t bytes = call.at("copied_bytes");
      const std::string copies = bytes == 0 ? "no copy" : fmt::format("{} bytes copied", bytes);
      printRow("  call", fmt::format("{}, at {}", copies, textOf(call.at("source"))));
      total += bytes;
    }
  }
  if (operators.empty()) return;
  printRow("copies", fmt::format("{} bytes for foreign operators, at the example's sizes", total));
}

/// Its other rows are those of the first.
void printBuilds(const Json& report) {
  const Json others = report.value("other_builds", Json::array());
  const auto print = [](const Json& build) {
    const std::string rank = build.at("rank_count") > 1 ? ", rank " + textOf(build.at("rank")) : "";
    std::string targets;
    for (const Json& option : build.at("options")) {
      if (option.at("key") == "target") targets = option.at("value");
    }
    printRow(
        "build",
        fmt::format("{}{}: {} of weights, for {}", textOf(build.at("device")), rank,
                    formatBytes(build.value(Json::json_pointer("/weights/bytes"), uint64_t{0})),
                    targets));
  };
  if (others.empty()) return;
  print(report);
  std::ranges::for_each(others, print);
}

void printSummary(const Json& report) {
  const auto field = [&report](const char* name) { return textOf(report.at(name)); };
  if (report.at("kind") == "artifact") {
    printRow("artifact", fmt::format("{}, format {}, ABI {}", field("format"),
                                     field("format_version"), field("abi_version")));
    printRow("content id", field("content_id"));
    printRow("compiler", "aotc " + field("compiler_version"));
    printRow("source", field("source_hash"));
    printRow("code", formatBytes(report.at("code_bytes")));
  } else {
    printRow("archive", "torch.export");
  }
  printRow("weights", describeWeights(report));
  printRow("torch", field("torch_version"));

  printBuilds(report);

  const auto list = [&report](const char* name) { return report.value(name, Json::array()); };
  for (const auto& [row, name] :
       {std::pair{"cubins", "cuda_targets"}, {"libraries", "cuda_libraries"}}) {
    const std::vector<std::string> items = list(name);
    if (!items.empty()) printRow(row, fmt::format("{}", fmt::join(items, ", ")));
  }
  for (const Json& feature : list("required_features")) printRow("needs", textOf(feature));
  for (const auto& [row, pairs] : {std::pair{"option", "options"}, {"label", "labels"}}) {
    for (const Json& pair : list(pairs)) {
      printRow(row, textOf(pair.at("key")) + "=" + textOf(pair.at("value")));
    }
  }
  for (const Json& file : list("files")) {
    printRow("file",
             fmt::format("{} ({})", textOf(file.at("name")), formatBytes(file.at("bytes"))));
  }
  std::map<std::string, std::string> noRanges;
  for (const Json& state : list("state")) printRow("state", describePort(state, noRanges));
  for (const Json& entry : report.at("entries")) printEntry(entry);
  printForeignOperators(report);
  if (!report.contains("operators")) return;
  fmt::print("\noperators\n");
  for (const auto& [name, count] : report.at("operators").items()) {
    fmt::print("{:>10}  {}\n", textOf(count), name);
  }
}

}  // namespace

void execute(const InspectCommand& command) {
  const Json report =
      isArchive(command.path) ? reportOnArchive(command.path) : reportOnArtifact(command.path);
  if (command.json) {
    fmt::print("{}\n", report.dump(2));
  } else {
    printSummary(report);
  }
}

}  // namespace aotc::cli
