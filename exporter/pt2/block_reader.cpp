#include "exporter/pt2/block_reader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "exporter/pt2/stored_tensor.h"
#include "ir/complex.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using ir::Arg;
using ir::Sym;
using Kind = Scalar::Kind;

constexpr size_t kMostNodes = 500'000;

std::string operatorName(std::string_view target) {
  constexpr std::string_view kPrefix = "torch.ops.";
  return std::string(target.starts_with(kPrefix) ? target.substr(kPrefix.size()) : target);
}

/// Whether the operator computes a scalar from sizes and other scalars alone.
bool isArithmetic(std::string_view op) {
  constexpr std::array kPrefixes = {"_operator.",
                                    "math.",
                                    "builtins.",
                                    "torch.sym_",
                                    "torch._sym_",
                                    "aten.sym_size",
                                    "aten.sym_numel",
                                    "aten.sym_stride",
                                    "aten.sym_storage_offset",
                                    "aten.sym_is_contiguous"};
  return std::ranges::any_of(kPrefixes, [&](const char* prefix) { return op.starts_with(prefix); });
}

std::string_view memoryFormatName(const Json& number) {
  constexpr std::array kNames = {"contiguous_format", "channels_last", "channels_last_3d",
                                 "preserve_format"};
  if (number.integer() < 1 || number.integer() > std::ssize(kNames)) {
    throw UserError("the memory format numbered {} is not known", number.integer());
  }
  return kNames.at(number.integer() - 1);
}

/// For the tag of a list, that of its items.
std::optional<std::string_view> itemTag(std::string_view tag) {
  static const std::map<std::string_view, std::string_view> kItems = {
      {"as_tensors", "as_tensor"},         {"as_optional_tensors", "as_optional_tensor"},
      {"as_nested_tensors", "as_tensors"}, {"as_ints", "as_int"},
      {"as_floats", "as_float"},           {"as_bools", "as_bool"},
      {"as_strings", "as_string"},         {"as_sym_ints", "as_sym_int"},
      {"as_sym_floats", "as_sym_float"},   {"as_sym_bools", "as_sym_bool"},
      {"as_int_lists", "as_ints"},         {"as_float_lists", "as_floats"}};
  const auto found = kItems.find(tag);
  return found != kItems.end() ? std::optional(found->second) : std::nullopt;
}

std::string textOf(const Scalar& scalar) {
  const std::optional<int64_t> known = scalar.value.constant();
  if (!known || scalar.kind == Kind::Int) return scalar.value.str();
  if (scalar.kind == Kind::Bool) return *known != 0 ? "True" : "False";
  return fmt::format("{}", std::bit_cast<double>(*known));
}

/// The path in the last "key,path,class" of a list separated by semicolons.
std::string innermostModule(std::string_view stack) {
  const std::string_view entry = stack.substr(stack.rfind(';') + 1);
  const size_t first = entry.find(',');
  const size_t last = entry.rfind(',');
  return first == last ? "" : std::string(entry.substr(first + 1, last - first - 1));
}

/// Before torch 2.13 a node has no name of its own, and shares that of its result.
std::string nodeName(const Json& node) {
  if (const Json* name = node.find("name")) return name->string();
  for (const Json& output : node["outputs"].array()) {
    const Json& content = output.variant().second;
    if (!content.isObject()) continue;
    if (const Json* name = content.find("name")) return name->string();
    if (const Json* name = content.find("as_name")) return name->string();
  }
  return "";
}

ir::Location locationOf(const Json& node) {
  ir::Location location{.node = nodeName(node)};
  const Json* metadata = node.find("metadata");
  if (metadata == nullptr) return location;
  if (const Json* trace = metadata->find("stack_trace")) location.stackTrace = trace->string();
  if (const Json* stack = metadata->find("nn_module_stack")) {
    location.modulePath = innermostModule(stack->string());
  }
  return location;
}

}  // namespace

ir::Node assertion(const Sym& condition, std::string message, int location) {
  return {.prim = ir::prim::Assert{condition, std::move(message)}, .location = location};
}

std::optional<BlockReader::NamedScalar> BlockReader::namedScalar(const Json& argument) const {
  const auto& [tag, content] = argument.variant();
  if (tag != "as_sym_int" && tag != "as_sym_bool" && tag != "as_sym_float") return std::nullopt;
  const Json* name = content.find("as_name");
  if (name == nullptr) return std::nullopt;
  Kind kind = Kind::Int;
  if (tag != "as_sym_int") kind = tag == "as_sym_bool" ? Kind::Bool : Kind::Float;
  return NamedScalar{name->string(), kind, source_[tag.substr(3) + "_values"][name->string()]};
}

const Json& BlockReader::metaOf(const std::string& name) const {
  const Json* meta = source_["tensor_values"].find(name);
  if (meta == nullptr) throw UserError("the archive does not describe the tensor '{}'", name);
  return *meta;
}

ir::Value BlockReader::defineTensor(const std::string& name) {
  const Json& meta = metaOf(name);
  checkStrided(meta);
  ir::Tensor tensor{.name = name, .dtype = dtypeOf(meta["dtype"]), .traced = ir::Strided{}};
  for (const Json& size : meta["sizes"].array()) {
    tensor.shape.push_back(symbols_.readInteger(size));
    if (tensor.shape.back().bounds().max < 0) throw UserError("'{}' has a negative size", name);
  }
  // Throws if the number of bytes overflows.
  ir::product(tensor.shape) * ir::byteSize(tensor.dtype);
  for (const Json& stride : meta["strides"].array()) {
    tensor.traced->strides.push_back(symbols_.readInteger(stride));
  }
  tensor.traced->offset = symbols_.readInteger(meta["storage_offset"]);
  const ir::Value value = graph_.add(std::move(tensor));
  bindTensor(name, value);
  return value;
}

void BlockReader::bindTensor(const std::string& name, ir::Value value) { tensors_[name] = value; }

Scalar BlockReader::defineScalar(const NamedScalar& scalar) {
  return scalars_[scalar.name] = symbols_.read(scalar.record, scalar.kind);
}

ir::Value BlockReader::tensorNamed(const Json& record) const {
  const std::string& name = record["name"].string();
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw UserError("the tensor '{}' is used but not defined", name);
  return found->second;
}

std::optional<Scalar> BlockReader::scalarOf(std::string_view tag, const Json& content) const {
  if (tag == "as_int") return Scalar{Kind::Int, content.integer()};
  if (tag == "as_bool") return Scalar{Kind::Bool, content.boolean() ? 1 : 0};
  if (tag == "as_float") return Scalar::real(content.real());
  if (tag == "as_sym_int" || tag == "as_sym_bool" || tag == "as_sym_float") {
    return scalarOf(content);
  }
  if (tag != "as_name") return std::nullopt;
  const auto found = scalars_.find(content.string());
  if (found == scalars_.end()) {
    throw UserError("the scalar '{}' is used but not defined", content.string());
  }
  return found->second;
}

std::optional<Scalar> BlockReader::scalarOf(const Json& argument) const {
  return scalarOf(argument.variant().first, argument.variant().second);
}

ir::Value BlockReader::resultOf(const Json& argument) {
  if (const Json* tensor = argument.find("as_tensor")) return tensorNamed(*tensor);
  const std::optional<Scalar> scalar = scalarOf(argument);
  if (!scalar) throw UserError("a result of kind {} is not supported", argument.variant().first);
  const std::optional<NamedScalar> named = namedScalar(argument);
  const ir::Value value = graph_.add(
      {.name = named ? named->name : "", .dtype = scalar->dtype(), .traced = ir::Strided{}});
  block_.nodes.push_back(
      {.prim = ir::AtenCall{"aten.scalar_tensor.default",
                            {{"s", scalar->asArg()}, {"dtype", {scalar->dtype()}}}},
       .results = {value}});
  return value;
}

Arg BlockReader::readArg(std::string_view tag, const Json& content) {
  if (tag == "as_tensor") {
    // The operands of a higher-order operator are all listed as tensors, sizes too.
    const auto scalar = scalars_.find(content["name"].string());
    return scalar != scalars_.end() ? scalar->second.asArg() : Arg{tensorNamed(content)};
  }
  if (const std::optional<Scalar> scalar = scalarOf(tag, content)) return scalar->asArg();
  if (const std::optional<std::string_view> item = itemTag(tag)) {
    Arg::List list;
    for (const Json& element : content.array()) list.push_back(readArg(*item, element));
    return {std::move(list)};
  }
  if (tag == "as_none") return {};
  if (tag == "as_optional_tensor")
    return readArg(content.variant().first, content.variant().second);
  if (tag == "as_string") return {content.string()};
  if (tag == "as_scalar_type") return {dtypeOf(content)};
  if (tag == "as_layout") return {std::string(layoutName(content))};
  if (tag == "as_memory_format") return {std::string(memoryFormatName(content))};
  if (tag == "as_device") return {content["type"].string()};
  if (tag == "as_operator") return {operatorName(content.string())};
  if (tag == "as_graph") return readBlock(content["graph"]);
  if (tag == "as_string_to_argument") {
    Arg::List pairs;
    for (const auto& [key, value] : content.object()) {
      pairs.push_back({Arg::List{{key}, readArg(value.variant().first, value.variant().second)}});
    }
    return {std::move(pairs)};
  }
  if (tag == "as_complex") return ir::complexArg(content["real"].real(), content["imag"].real());
  if (tag == "as_custom_obj") {
    throw UserError("the TorchBind class {} is not supported", content["class_fqn"].string());
  }
  throw UserError("an argument of kind {} is not supported", tag);
}

Arg BlockReader::readBlock(const Json& source) {
  const auto block = std::make_shared<ir::Block>();
  BlockReader inner(source, symbols_, graph_, *block);
  for (const Json& input : source["inputs"].array()) {
    if (const Json* tensor = input.find("as_tensor")) {
      block->parameters.push_back(inner.defineResult((*tensor)["name"].string(), blockSymbols_));
    } else if (const std::optional<NamedScalar> scalar = inner.namedScalar(input)) {
      for (const std::string& name : symbols_.unknownsOf(scalar->record)) {
        blockSymbols_.push_back(symbols_.declareUnbacked(name, scalar->kind, {}));
      }
      inner.defineScalar(*scalar);
    }
  }
  inner.readNodes();
  for (const Json& output : source["outputs"].array()) {
    if (output.find("as_none") == nullptr) block->results.push_back(inner.resultOf(output));
  }
  return {std::shared_ptr<const ir::Block>(block)};
}

ir::Value BlockReader::defineResult(const std::string& name, std::vector<Sym>& binds) {
  const auto declare = [&](const Json& record) {
    for (const std::string& unknown : symbols_.unknownsOf(record)) {
      binds.push_back(symbols_.declareUnbacked(unknown, Kind::Int, {.min = 0}));
    }
  };
  const Json& meta = metaOf(name);
  std::ranges::for_each(meta["sizes"].array(), declare);
  std::ranges::for_each(meta["strides"].array(), declare);
  declare(meta["storage_offset"]);
  return defineTensor(name);
}

void BlockReader::bindScalar(const NamedScalar& scalar, ir::Node& node,
                             std::vector<ir::Node>& checks) {
  const ir::Interval range = scalar.kind == Kind::Bool ? ir::Interval{0, 1} : ir::Interval{};
  const std::vector<std::string> unknowns = symbols_.unknownsOf(scalar.record);
  if (unknowns.size() == 1 && (scalar.kind != Kind::Int || symbols_.isSymbol(scalar.record))) {
    const Sym symbol = symbols_.declareUnbacked(unknowns[0], scalar.kind, range);
    node.binds.push_back(symbol);
    scalars_[scalar.name] = {scalar.kind, symbol};
    return;
  }
  // Tracing learned that the value equals some other expression, and wrote that in its place, here
  // and in the assertion that taught it. So the value gets a symbol of ours, and a check.
  const Sym actual =
      Sym::symbol(fmt::format("v{}", node.location) + std::string(node.binds.size(), '_'), range,
                  hintOf(scalar.record).value_or(0));
  node.binds.push_back(actual);
  symbols_.solve(scalar.record, actual);
  const std::array<Scalar, 2> sides = {Scalar{scalar.kind, actual}, defineScalar(scalar)};
  checks.push_back(
      assertion(call("eq", sides).value,
                fmt::format("{} == {}, as assumed during export", scalar.name, textOf(sides[1])),
                node.location));
}

/// A block gives a scalar as a tensor of rank 0, so its node does too, and a node after it reads
/// that.
void BlockReader::readScalarOfBlock(const Json& output, ir::Node& node,
                                    std::vector<ir::Node>& checks) {
  const std::optional<NamedScalar> scalar = namedScalar(output);
  const Kind kind = scalar ? scalar->kind : scalarOf(output)->kind;
  node.results.push_back(graph_.add({.dtype = Scalar{kind, 0}.dtype(), .traced = ir::Strided{}}));
  if (!scalar) return;
  ir::Node item{.prim = ir::AtenCall{"aten.item.default", {{"self", {node.results.back()}}}},
                .location = static_cast<int>(graph_.locations.size())};
  graph_.locations.push_back(graph_.locations.at(node.location));
  const auto position = std::ssize(checks);
  bindScalar(*scalar, item, checks);
  checks.insert(checks.begin() + position, std::move(item));
}

void BlockReader::readResult(const Json& output, ir::Node& node, std::vector<ir::Node>& checks) {
  const auto& [tag, content] = output.variant();
  if (tag == "as_tensor") {
    node.results.push_back(defineResult(content["name"].string(), node.binds));
  } else if (tag == "as_tensors") {
    for (const Json& tensor : content.array()) {
      node.results.push_back(defineResult(tensor["name"].string(), node.binds));
    }
  } else if (tag == "as_optional_tensor") {
    readResult(content, node, checks);
  } else if (tag == "as_optional_tensors") {
    for (const Json& item : content.array()) readResult(item, node, checks);
  } else if (node.op().starts_with("higher_order.") &&
             (namedScalar(output) || (tag != "as_none" && scalarOf(output)))) {
    readScalarOfBlock(output, node, checks);
  } else if (const std::optional<NamedScalar> scalar = namedScalar(output)) {
    bindScalar(*scalar, node, checks);
  } else if (tag != "as_none" && !scalarOf(output)) {
    throw UserError("a result of kind {} is not supported", tag);
  }
}

bool BlockReader::readArithmetic(const Json& source, std::string_view op) {
  const Json::Array& outputs = source["outputs"].array();
  if (!isArithmetic(op) || outputs.size() != 1) return false;
  const std::optional<NamedScalar> result = namedScalar(outputs[0]);
  if (!result) return scalarOf(outputs[0]).has_value();

  // A recorded condition may have been simplified with the very assumption that it is there to
  // check, so conditions are computed afresh.
  std::vector<Scalar> operands;
  for (const Json& input : source["inputs"].array()) {
    if (const std::optional<Scalar> operand = scalarOf(input["arg"])) operands.push_back(*operand);
  }
  const bool divides =
      op == "_operator.floordiv" || op == "_operator.mod" || op == "_operator.truediv";
  if (divides && operands.size() == 2 && operands[1].kind == Kind::Int) {
    if (const Sym nonzero = negate(equal(operands[1].value, 0)); nonzero != 1) {
      block_.nodes.push_back(
          assertion(nonzero, "division by zero", static_cast<int>(graph_.locations.size())));
      graph_.locations.push_back(locationOf(source));
    }
  }
  // So is what follows from an extremum, which may have been simplified as if no size were 0 or 1.
  const std::string_view function = op.substr(op.rfind('.') + 1);
  const bool isDoubtful = function == "sym_max" || function == "sym_min" ||
                          std::ranges::any_of(source["inputs"].array(), [&](const Json& input) {
                            const std::optional<NamedScalar> operand = namedScalar(input["arg"]);
                            return operand && recomputed_.contains(operand->name);
                          });
  if ((result->kind == Kind::Bool || isDoubtful) &&
      operands.size() == source["inputs"].array().size()) {
    const Scalar fresh = call(function, operands);
    if (result->kind != Kind::Bool && fresh.value != defineScalar(*result).value) {
      recomputed_.insert(result->name);
    }
    scalars_[result->name] = fresh;
  } else {
    defineScalar(*result);
  }
  return true;
}

void BlockReader::readNode(const Json& source) {
  ir::Node node{ir::AtenCall{operatorName(source["target"].string())}};
  if (readArithmetic(source, node.op())) return;
  node.location = static_cast<int>(graph_.locations.size());
  graph_.locations.push_back(locationOf(source));
  for (const Json& input : source["inputs"].array()) {
    const auto& [tag, content] = input["arg"].variant();
    node.aten().args.push_back({input["name"].string(), readArg(tag, content)});
  }
  std::vector<ir::Node> checks;
  for (const Json& output : source["outputs"].array()) readResult(output, node, checks);
  std::ranges::move(std::exchange(blockSymbols_, {}), std::back_inserter(node.binds));
  block_.nodes.push_back(std::move(node));
  std::ranges::move(checks, std::back_inserter(block_.nodes));
}

void BlockReader::readNodes() {
  if (graph_.locations.size() + source_["nodes"].array().size() > kMostNodes) {
    throw UserError("its graph has more nodes than the limit of {}", kMostNodes);
  }
  for (const Json& node : source_["nodes"].array()) {
    try {
      readNode(node);
    } catch (const UserError& error) {
      const ir::Location location = locationOf(node);
      const std::string source = location.summary();
      throw NodeError(location.node, "node {}{}: {}: {}", location.node,
                      source == location.node ? "" : " (" + source + ")",
                      operatorName(node["target"].string()), error.what());
    }
  }
}

}  // namespace aotc::exporter
