#include "exporter/pt2/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <tuple>

#include "exporter/pt2/aliases.h"
#include "exporter/pt2/annotations.h"
#include "exporter/pt2/archive.h"
#include "exporter/pt2/block_reader.h"
#include "exporter/pt2/guards.h"
#include "exporter/pt2/legacy.h"
#include "exporter/pt2/pytree.h"
#include "exporter/pt2/symbols.h"
#include "ir/blocks.h"
#include "ir/complex.h"
#include "ir/float8.h"
#include "ir/subclass.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using ir::Role;
using ir::Sym;
using ir::Value;

/// A literal argument as Python's json module would write it.
std::string constantJson(const Json& argument) {
  const auto& [tag, content] = argument.variant();
  if (tag == "as_none") return "null";
  if (tag == "as_bool") return content.boolean() ? "true" : "false";
  if (tag == "as_int") return std::to_string(content.integer());
  if (tag == "as_string") return Json::quote(content.string());
  if (tag.starts_with("as_sym_")) return constantJson(content);
  if (tag != "as_float") throw UserError("a value of kind {} is not supported", tag);
  if (!std::isfinite(content.real())) return content.string();
  const std::string text = fmt::format("{}", content.real());
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

/// Keys may have dots of their own, so two paths can be alike. The later ones get a number.
std::vector<std::string> madeUnique(std::vector<std::string> names) {
  const std::set<std::string> given(names.begin(), names.end());
  std::set<std::string> taken;
  for (std::string& name : names) {
    const std::string path = name;
    for (int count = 2;
         !name.empty() && (taken.contains(name) || (name != path && given.contains(name)));
         ++count) {
      name = fmt::format("{}_{}", path, count);
    }
    taken.insert(name);
  }
  return names;
}

/// Whether it drops elements, or updates running statistics, as it would not after `eval()`.
bool isTraining(const ir::AtenCall& call) {
  if (!call.op.starts_with("aten.")) return false;
  const auto isSet = [&](std::string_view name) {
    const ir::Arg* arg = call.find(name);
    if (arg == nullptr || arg->isNone()) return false;
    if (const auto* flag = arg->getIf<bool>()) return *flag;
    if (const auto* integer = arg->getIf<Sym>()) return *integer != 0;
    const auto* real = arg->getIf<double>();
    return real == nullptr || *real != 0;
  };
  // With no running statistics, a batch norm always uses the batch's.
  if (call.op.find("batch_norm") != std::string::npos) {
    return isSet("running_mean") &&
           (isSet("training") || call.op.starts_with("aten._batch_norm_with_update"));
  }
  return isSet("training") || isSet("dropout_p") ||
         (isSet("train") && (isSet("p") || isSet("dropout")));
}

const ir::Node* findTraining(const ir::Block& block) {
  for (const ir::Node& node : block.nodes) {
    const ir::Node* found = node.is<ir::AtenCall>() && isTraining(node.aten()) ? &node : nullptr;
    forEachBlock(node, [&](const ir::Block& inner) {
      if (found == nullptr) found = findTraining(inner);
    });
    if (found != nullptr) return found;
  }
  return nullptr;
}

ir::Shape shapeOf(const StoredTensor& stored) { return {stored.shape.begin(), stored.shape.end()}; }

const char* torchName(ir::DType dtype) {
  return loader::findDType(&loader::DTypeInfo::number, static_cast<int>(dtype))->name;
}

/// A caller has no dtype to pass such a tensor in.
void refuseFloat8(const ir::Tensor& port) {
  if (!isFloat8(port.dtype)) return;
  throw UserError(
      "it is {}, which only weights and the tensors within a model may be\n  help: pass its bytes "
      "as uint8, with view(dtype) on both sides",
      torchName(port.dtype));
}

class ProgramReader {
 public:
  explicit ProgramReader(Archive& archive)
      : archive_(archive),
        annotations_(readAnnotations(archive)),
        module_(archive.program()["graph_module"]),
        source_(module_["graph"]),
        symbols_(archive.program()["range_constraints"]),
        body_(source_, symbols_, program_.graph, program_.graph.body) {}

  Program read() {
    if (const Json* version = archive_.program().find("torch_version")) {
      program_.torchVersion = version->string();
    }
    // Not torch's: python/aotc/_fx/archive.py writes it.
    const Json* trains = archive_.program().find("is_training_pass");
    program_.isTrainingPass = trains != nullptr && trains->boolean();
    readCallingConvention();
    declareBlocks();
    declareInputSymbols();
    readInputs();
    followOwners();
    readGuards();
    std::ranges::move(prologue_, std::back_inserter(graph().body.nodes));
    body_.readNodes();
    readOutputs();
    reportCopies();
    // Otherwise our own Python has made the graph, and has seen to these.
    if (trains == nullptr && !annotations_.hadModule) {
      checkRepeatedInputs(archive_, weights_, program_);
      warnOfTraining();
    }
    program_.savedParts = annotations_.savedParts;
    program_.archive = archive_.file().data;
    program_.isMapped = archive_.file().isMapped;
    storages_.insert(archive_.file().owner);
    program_.storage = std::make_shared<decltype(storages_)>(std::move(storages_));
    return std::move(program_);
  }

 private:
  ir::Graph& graph() { return program_.graph; }

  /// The signature's specs, which match the graph's inputs or outputs by position.
  const Json::Array& specs(std::string_view side) const {
    const Json::Array& all = module_["signature"][fmt::format("{}_specs", side)].array();
    if (all.size() != source_[fmt::format("{}s", side)].array().size()) {
      throw UserError("its signature does not match its graph's {}s", side);
    }
    return all;
  }

  void readCallingConvention() {
    const Json::Array& modules = module_["module_call_graph"].array();
    if (modules.empty()) throw UserError("it does not say how the model is called");
    const Json& call = modules[0]["signature"];
    Signature& signature = program_.signature;
    signature.inputTree = call["in_spec"].string();
    signature.outputTree = call["out_spec"].string();
    if (const Json* names = call.find("forward_arg_names")) {
      for (const Json& name : names->array()) signature.argumentNames.push_back(name.string());
    }
    if (const Json* tuples = module_.find("treespec_namedtuple_fields")) {
      for (const auto& [type, definition] : tuples->object()) {
        std::vector<std::string>& fields = signature.namedTupleFields[type];
        for (const Json& field : definition["field_names"].array())
          fields.push_back(field.string());
      }
    }
    arguments_ = bindArguments(parseTree(signature.inputTree, signature.namedTupleFields),
                               signature.argumentNames);
    signature.argumentNames.clear();
    for (const Tree& argument : arguments_.children) {
      signature.argumentNames.push_back(argument.label);
    }
  }

  void declareBlocks() {
    program_.blocks = annotations_.blocks;
    program_.exampleBlocks = annotations_.exampleBlocks;
    for (const Json& input : specs("input")) {
      const Json* spec = input.find("buffer");
      if (spec == nullptr) continue;
      const auto blank = annotations_.blanks.find((*spec)["buffer_name"].string());
      if (blank == annotations_.blanks.end() || blank->second == 0) continue;
      const Json::Array& sizes = body_.metaOf((*spec)["arg"]["name"].string())["sizes"].array();
      if (!sizes.empty()) symbols_.solve(sizes[0], ir::blocksSymbol() * blank->second);
    }
  }

  void declareInputSymbols() {
    std::vector<const Json*> sizes;
    for (const Json& input : source_["inputs"].array()) {
      const Json* tensor = input.find("as_tensor");
      if (tensor == nullptr) continue;
      const Json* meta = source_["tensor_values"].find((*tensor)["name"].string());
      if (meta == nullptr) continue;
      for (const Json& size : (*meta)["sizes"].array()) sizes.push_back(&size);
    }
    // First the sizes that are just a symbol, which give its example directly.
    for (const Json* size : sizes) {
      if (symbols_.isSymbol(*size)) symbols_.declareInput(*size, Scalar::Kind::Int, true);
    }
    for (const Json* size : sizes) symbols_.declareInput(*size, Scalar::Kind::Int, true);
    for (const Json& input : source_["inputs"].array()) {
      if (const auto scalar = body_.namedScalar(input)) {
        symbols_.declareInput(scalar->record, scalar->kind, false);
      }
    }
  }

  /// An example that was a slice has strides and an offset that no size determines. Callers may
  /// use any layout, so we pick one: the example's order of dimensions, and its gaps between them.
  void settleLayout(const Json& meta) {
    checkStrided(meta);
    const Json::Array& strides = meta["strides"].array();
    std::vector<size_t> order(strides.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t d) {
      return std::pair(hintOf(strides[d]).value_or(0), strides.size() - d);
    });
    Sym dense = 1;
    for (const size_t d : order) {
      const int64_t example = std::max<int64_t>(hintOf(strides[d]).value_or(0), 0);
      symbols_.solve(strides[d], dense + ir::max(Sym(example) - dense.hint(), 0));
      dense = symbols_.readInteger(strides[d]) * symbols_.readInteger(meta["sizes"].array()[d]);
      if (dense == 0) dense = 1;
    }
    symbols_.solve(meta["storage_offset"], hintOf(meta["storage_offset"]).value_or(0));
  }

  void addInput(Value value, ir::Input input) {
    graph().body.parameters.push_back(value);
    graph().inputs.push_back(std::move(input));
  }

  void readArgument(const Json& argument, const std::string& name) {
    Leaf& leaf = program_.signature.inputs.emplace_back(Leaf{.name = name});
    GuardInput& known = guardInputs_.emplace_back(GuardInput{.name = name});
    if (const Json* tensor = argument.find("as_tensor")) {
      const std::string& placeholder = (*tensor)["name"].string();
      settleLayout(body_.metaOf(placeholder));
      const Value value = body_.defineTensor(placeholder);
      refuseFloat8(graph()[value]);
      addInput(value, {.name = name});
      known.tensor = graph()[value];
      leaf.isComplex = isComplex(graph()[value].dtype);
      writable_[{Role::Argument, placeholder}] = value;
    } else if (const auto scalar = body_.namedScalar(argument)) {
      known.scalar = body_.defineScalar(*scalar);
      leaf.isScalar = true;
      addInput(graph().add({scalar->name, known.scalar->dtype(), {}, ir::Strided{}}),
               {.name = name, .scalar = known.scalar->value});
    } else {
      leaf.constant = constantJson(argument);
      known.scalar = body_.scalarOf(argument);
      const auto found = annotations_.defaults.find(name);
      if (found != annotations_.defaults.end()) leaf.isDefault = found->second;
    }
  }

  void readWeight(const Json& spec, Role role, const std::string& name) {
    withErrorContext(fmt::format("weight '{}'", name), [&] {
      const std::string& placeholder = spec["arg"]["name"].string();
      const Value value = body_.defineTensor(placeholder);
      if (role == Role::Constant && annotations_.blanks.contains(name))
        return addBlank(value, name);
      const SavedLeaf saved = archive_.weight(
          role == Role::Constant ? Archive::Section::Constants : Archive::Section::Weights, name);
      if (!saved.tensor) return addSubclass(value, role, name, saved);
      const StoredTensor& stored = *saved.tensor;
      if (graph()[value].dtype != stored.dtype || graph()[value].shape != shapeOf(stored)) {
        throw UserError("its stored dtype or shape is not the one that the graph was traced with");
      }
      body_.bindTensor(placeholder, addWeight(value, role, name, stored));
    });
  }

  /// Makes `value` an input. Returns the tensor that nodes read for it.
  Value addWeight(Value value, Role role, const std::string& name, const StoredTensor& stored) {
    graph()[value].traced =
        ir::Strided{{stored.strides.begin(), stored.strides.end()}, stored.offset};
    addInput(value, {.role = role, .name = name});
    const std::byte* start = stored.storage.data.data();
    storages_.insert(stored.storage.owner);

    const View view{start, stored.dtype, stored.shape, stored.strides, stored.offset};
    const Value first =
        stored.storage.data.empty() ? value : firstOfView_.emplace(view, value).first->second;
    program_.weights[value] = {start, first};
    writable_[{Role::Buffer, name}] = first;
    weights_.push_back({name, role, value, stored});
    if (isComplex(stored.dtype)) return viewAsComplex(value, first);
    return isFloat8(stored.dtype) ? viewAsFloat8(value, first) : first;
  }

  void addBlank(Value value, const std::string& name) {
    const ir::Tensor& tensor = graph()[value];
    const int64_t rows = annotations_.blanks.at(name);
    const auto isFixed = [](const Sym& size) { return size.constant().has_value(); };
    const bool hasRows = !tensor.shape.empty() && ir::multipleOfBlocks(tensor.shape[0]) == rows;
    if (!hasRows || isComplex(tensor.dtype) || isFloat8(tensor.dtype) ||
        !std::ranges::all_of(std::span(tensor.shape).subspan(rows != 0 ? 1 : 0), isFixed)) {
      throw UserError("its dtype or shape is not one that a cache can have");
    }
    addInput(value, {.role = Role::Constant, .name = name});
    program_.weights[value] = {.read = value, .isBlank = true};
    writable_[{Role::Buffer, name}] = value;
  }

  /// Has a node make `value` of the tensors that it wraps, each of which is a weight.
  void addSubclass(Value value, Role role, const std::string& name, const SavedLeaf& saved) {
    ir::Arg::List paths;
    ir::Arg::List tensors;
    for (const auto& [path, stored] : saved.wrapped) {
      const Value inner = graph().add({graph()[value].name, stored.dtype, shapeOf(stored)});
      paths.push_back({path});
      tensors.push_back({addWeight(inner, role, name + "." + path, stored)});
    }
    prologue_.push_back({.prim = ir::AtenCall{std::string(ir::kMakeSubclass),
                                              {{"type", {saved.wrapper}},
                                               {"paths", {std::move(paths)}},
                                               {"tensors", {std::move(tensors)}}}},
                         .results = {value}});
  }

  bool isFunctionalized() const {
    return std::ranges::any_of(specs("output"), [](const Json& spec) {
      return spec.variant().first.ends_with("_mutation");
    });
  }

  /// Has each constant that views a tensor of the state dict change along with it.
  void followOwners() {
    for (const NamedWeight& constant : weights_) {
      if (constant.role != Role::Constant) continue;
      const auto [sharers, owner, suspect, isSure] = sharingOf(constant, weights_, annotations_);
      // Weights that overlap may not be written. That has to be so where the sharing is a guess,
      // and in a functional graph, whose writes all come last.
      if (owner == nullptr || !annotations_.owners || isFunctionalized()) {
        for (const NamedWeight* sharer : sharers) {
          program_.weights[program_.weights[constant.value].read].sharer = sharer->name;
          program_.weights[program_.weights[sharer->value].read].sharer = constant.name;
        }
      }
      if (owner == nullptr) {
        if (suspect != nullptr) copies_.push_back({&constant, suspect, isSure});
        continue;
      }
      const ir::Tensor tensor = graph()[constant.value];
      const Value view = graph().add(tensor);
      prologue_.push_back({.prim = ir::AtenCall{"aten.as_strided.default",
                                                {{"self", {program_.weights[owner->value].read}},
                                                 {"size", ir::listOf(tensor.shape)},
                                                 {"stride", ir::listOf(tensor.traced->strides)},
                                                 {"storage_offset", {tensor.traced->offset}}}},
                           .results = {view}});
      body_.bindTensor(tensor.name, view);
    }
  }

  /// A copy would keep its values when the weights are replaced.
  void reportCopies() {
    if (copies_.empty()) return;
    const std::set<Value> used = valuesRead(graph());
    for (const auto& [constant, weight, isSure] : copies_) {
      if (!used.contains(program_.weights[constant->value].read)) continue;
      if (isSure) {
        throw UserError(
            "'{}' shares memory with '{}', in a way that cannot follow changes to it\n"
            "  help: keep one of them and take views of it in forward, or clone one",
            constant->name, weight->name);
      }
      program_.warnings.push_back(fmt::format(
          "'{}' may have shared memory with '{}', but is taken for a copy, which does not change "
          "with it\n  help: if it did, give aotc.compile the module itself",
          constant->name, weight->name));
    }
  }

  void warnOfTraining() {
    const bool hasGradients = std::ranges::any_of(specs("output"), [](const Json& spec) {
      return spec.variant().first.starts_with("gradient_");
    });
    const ir::Node* node = hasGradients ? nullptr : findTraining(graph().body);
    if (node == nullptr) return;
    program_.warnings.push_back(
        fmt::format("{} is in training mode, and is compiled so\n  help: for inference, call "
                    "eval() and export again",
                    node->op()));
  }

  /// Makes a complex weight a real one, and returns a complex view of the one that it is tied to.
  Value viewAsComplex(Value weight, Value first) {
    const Value view = graph().add(ir::Tensor(graph()[weight]));
    graph()[weight] = asReal(graph()[weight]);
    prologue_.push_back({.prim = ir::AtenCall{"aten.view_as_complex.default", {{"self", {first}}}},
                         .results = {view}});
    return view;
  }

  /// Likewise for a float8 weight, which becomes the u8 one of its bytes.
  Value viewAsFloat8(Value weight, Value first) {
    const Value view = graph().add(ir::Tensor(graph()[weight]));
    const ir::DType dtype = std::exchange(graph()[weight].dtype, ir::DType::U8);
    program_.weights[weight].float8 = torchName(dtype);
    prologue_.push_back(
        {.prim = ir::AtenCall{"aten.view.dtype", {{"self", {first}}, {"dtype", {dtype}}}},
         .results = {view}});
    return view;
  }

  /// An effect token only orders nodes, and ours run in order: it becomes an empty tensor.
  void readToken(const Json& spec) {
    const std::string& name = spec["arg"]["name"].string();
    const Value value = graph().add({name, ir::DType::F32, {0}, ir::Strided{{1}, 0}});
    body_.bindTensor(name, value);
    prologue_.push_back(
        {.prim = ir::AtenCall{"aten.empty.memory_format", {{"size", ir::listOf({0})}}},
         .results = {value}});
  }

  void readInputs() {
    const std::vector<std::string> names = madeUnique(leafPaths(arguments_));
    for (const Json& input : specs("input")) {
      const std::string& tag = input.variant().first;
      const Json& spec = input.variant().second;
      if (tag == "parameter") {
        readWeight(spec, Role::Parameter, spec["parameter_name"].string());
      } else if (tag == "buffer") {
        readWeight(spec, spec["persistent"].boolean() ? Role::Buffer : Role::Constant,
                   spec["buffer_name"].string());
      } else if (tag == "tensor_constant") {
        readWeight(spec, Role::Constant, spec["tensor_constant_name"].string());
      } else if (tag == "token") {
        readToken(spec);
      } else if (tag == "custom_obj") {
        throw UserError("'{}' is an object of the TorchBind class {}, which is not supported",
                        spec["custom_obj_name"].string(), spec["arg"]["class_fqn"].string());
      } else if (tag != "user_input" && tag != "constant_input") {
        throw UserError("an input of kind {} is not supported", tag);
      } else if (guardInputs_.size() < names.size()) {
        const std::string& name = names[guardInputs_.size()];
        withErrorContext(fmt::format("input '{}'", name),
                         [&] { readArgument(spec[tag == "user_input" ? "arg" : "value"], name); });
      } else {
        throw UserError("its graph has more inputs than its tree spec");
      }
    }
    if (guardInputs_.size() < names.size()) {
      throw UserError("its graph has fewer inputs than its tree spec");
    }
  }

  void readGuards() {
    std::set<ir::Hash> seen = {Sym(1).hash()};
    const auto add = [&](const Guard& guard) {
      if (!seen.insert(guard.condition.hash()).second) return;
      graph().body.nodes.push_back(assertion(guard.condition, guard.message, -1));
    };
    for (const auto& [size, range] : symbols_.derivedRanges()) {
      add(rangeGuard(size, range, guardInputs_));
    }
    for (const auto& [record, message] : annotations_.conditions) {
      add({symbols_.read(record, Scalar::Kind::Bool).value, message});
    }
    if (const Json* guards = archive_.program().find("guards_code")) {
      for (const Json& code : guards->array()) {
        add(readGuard(code.string(), arguments_, guardInputs_));
      }
    } else {
      program_.lacksGuards = symbols_.mayBeAutomatic();
    }
  }

  void readUpdate(Role role, const std::string& name, const Json& output) {
    const auto found = writable_.find({role, name});
    if (found == writable_.end()) throw UserError("it writes to '{}', which is not an input", name);
    const ir::Update update{found->second, body_.resultOf(output)};
    const ir::Tensor& input = graph()[update.input];
    const ir::Tensor& contents = graph()[update.contents];
    if (input.dtype != heldAs(contents.dtype) || input.shape.size() != contents.shape.size()) {
      throw UserError("it changes the dtype or the rank of '{}'", name);
    }
    std::erase_if(graph().updates, [&](const ir::Update& x) { return x.input == update.input; });
    graph().updates.push_back(update);
  }

  void readResult(const Json& output, std::string name) {
    Leaf& leaf = program_.signature.outputs.emplace_back(Leaf{.name = std::move(name)});
    leaf.isScalar = body_.namedScalar(output).has_value();
    if (!leaf.isScalar && output.find("as_tensor") == nullptr) {
      leaf.constant = constantJson(output);
      return;
    }
    if (leaf.name.empty()) leaf.name = fmt::format("output_{}", graph().body.results.size());
    graph().body.results.push_back(body_.resultOf(output));
    const ir::Tensor& result = graph()[graph().body.results.back()];
    withErrorContext(fmt::format("output '{}'", leaf.name), [&] { refuseFloat8(result); });
    leaf.isComplex = isComplex(result.dtype);
  }

  void readOutputs() {
    Signature& signature = program_.signature;
    const std::vector<std::string> names =
        madeUnique(leafPaths(parseTree(signature.outputTree, signature.namedTupleFields)));
    const Json::Array& all = specs("output");
    bool hasGradients = false;
    for (size_t i = 0; i < all.size(); ++i) {
      const auto& [tag, spec] = all[i].variant();
      const Json& output = source_["outputs"].array()[i];
      const size_t position = signature.outputs.size();
      if (tag == "user_output" || tag == "loss_output") {
        readResult(output, position < names.size() ? names[position] : "");
      } else if (tag == "gradient_to_parameter" || tag == "gradient_to_user_input") {
        const Json& of =
            spec[tag == "gradient_to_parameter" ? "parameter_name" : "user_input_name"];
        readResult(output, "grad." + of.string());
        hasGradients = true;
      } else if (tag == "buffer_mutation" || tag == "parameter_mutation") {
        const Json& name = spec[tag == "buffer_mutation" ? "buffer_name" : "parameter_name"];
        readUpdate(Role::Buffer, name.string(), output);
      } else if (tag == "user_input_mutation") {
        readUpdate(Role::Argument, spec["user_input_name"].string(), output);
      } else if (tag != "token") {
        throw UserError("an output of kind {} is not supported", tag);
      }
    }
    // The tree spec of a joint graph is that of its forward half.
    if (hasGradients) {
      signature.outputTree = flatTupleSpec(signature.outputs.size());
    } else if (signature.outputs.size() != names.size()) {
      throw UserError("its graph has {} outputs, but its tree spec has {}",
                      signature.outputs.size(), names.size());
    }
  }

  using View =
      std::tuple<const std::byte*, ir::DType, std::vector<int64_t>, std::vector<int64_t>, int64_t>;

  Archive& archive_;
  const Annotations annotations_;
  const Json& module_;
  const Json& source_;
  Program program_;
  Symbols symbols_;
  BlockReader body_;
  Tree arguments_;
  std::vector<GuardInput> guardInputs_;
  std::vector<ir::Node> prologue_;
  std::map<View, Value> firstOfView_;
  std::vector<NamedWeight> weights_;
  /// A constant that does not follow a weight whose memory it shared, or may have.
  struct Copy {
    const NamedWeight* constant;
    const NamedWeight* weight;
    bool isSure;
  };
  std::vector<Copy> copies_;
  /// Arguments by placeholder, and weights of every role, under Buffer, by qualified name.
  std::map<std::pair<Role, std::string>, Value> writable_;
  std::set<std::shared_ptr<const void>> storages_;
};

bool suitArguments(const std::vector<StoredTensor>& tensors, const ir::Graph& graph) {
  auto next = tensors.begin();
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (graph.inputs[i].role != Role::Argument) continue;
    const ir::Tensor& input = graph[graph.body.parameters[i]];
    if (next == tensors.end() || next->dtype != input.dtype ||
        next->shape.size() != input.shape.size()) {
      return false;
    }
    ++next;
  }
  return true;
}

}  // namespace

Program readArchive(const std::filesystem::path& path) {
  return withErrorContext(path.string(), [&] {
    Archive archive(path);
    Program program = ProgramReader(archive).read();
    legacy::warnOfMissingGuards(archive.program(), path, program.torchVersion);
    return program;
  });
}

std::vector<StoredTensor> readSampleInputs(const std::filesystem::path& path) {
  return withErrorContext(path.string(), [&] {
    Archive archive(path);
    const Program program = ProgramReader(archive).read();
    const std::vector<Leaf>& leaves = program.signature.inputs;
    const std::vector<SavedLeaf> saved = archive.sampleInputs();
    std::vector<StoredTensor> tensors;
    if (saved.empty()) return tensors;
    for (size_t i = 0; i < std::min(leaves.size(), saved.size()); ++i) {
      if (leaves[i].constant) continue;
      if (!saved[i].tensor) {
        throw UserError("the sample input '{}' is {}, which only Python can load", leaves[i].name,
                        saved[i].description);
      }
      tensors.push_back(*saved[i].tensor);
    }
    if (saved.size() != leaves.size() || !suitArguments(tensors, program.graph)) {
      throw UserError("its sample inputs do not match its inputs");
    }
    return tensors;
  });
}

}  // namespace aotc::exporter
