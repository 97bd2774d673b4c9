#include "exporter/trace/program_writer.h"

#include <algorithm>
#include <cmath>

namespace aotc::exporter {
namespace {

using Json = TraceJson;

constexpr int kStrided = 7;

Json integers(const std::vector<int64_t>& numbers) {
  Json list = Json::array();
  for (const int64_t number : numbers) list.push_back({{"as_int", number}});
  return list;
}

Json named(const char* name, Json argument) {
  return {{"name", name}, {"arg", std::move(argument)}};
}

/// Source lines need not be UTF-8.
std::string textOf(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string ProgramWriter::addTensor(const Geometry& geometry) {
  const std::string name = "t" + std::to_string(names_++);
  graph_["tensor_values"][name] = {{"dtype", geometry.dtype},
                                   {"layout", kStrided},
                                   {"sizes", integers(geometry.sizes)},
                                   {"strides", integers(geometry.strides)},
                                   {"storage_offset", {{"as_int", geometry.offset}}}};
  return name;
}

Json ProgramWriter::addCheckedNumber(const Json& value) {
  const std::string kind = value.is_boolean()          ? "bool"
                           : value.is_number_integer() ? "int"
                                                       : "float";
  const std::string name = "value_" + std::to_string(names_++);
  graph_["sym_" + kind + "_values"][name] = {{"as_" + kind, value}};
  return {{"as_sym_" + kind, {{"as_name", name}}}};
}

Json ProgramWriter::tensorArgument(const std::string& value) {
  return {{"as_tensor", {{"name", value}}}};
}

Json ProgramWriter::real(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

void ProgramWriter::addInput(const std::string& name, const std::string& value) {
  inputNames_.push_back(name);
  graph_["inputs"].push_back(tensorArgument(value));
  inputSpecs_.push_back({{"user_input", {{"arg", tensorArgument(value)}}}});
}

void ProgramWriter::addNode(const std::string& target, Json inputs, Json outputs, CallStack stack,
                            std::string text) {
  const size_t start = target.find('.') + 1;
  const std::string name = target.substr(start, target.rfind('.') - start);
  nodes_.push_back({{"name", name + "_" + std::to_string(nodes_.size())},
                    {"target", "torch.ops." + target},
                    {"inputs", std::move(inputs)},
                    {"outputs", std::move(outputs)},
                    {"metadata", {{"stack_trace", std::move(text)}}}});
  stacks_.push_back(std::move(stack));
}

void ProgramWriter::addView(const std::string& value, const std::string& base,
                            const Geometry& geometry) {
  addNode("aten.as_strided.default",
          Json::array({named("self", tensorArgument(base)),
                       named("size", {{"as_ints", geometry.sizes}}),
                       named("stride", {{"as_ints", geometry.strides}}),
                       named("storage_offset", {{"as_int", geometry.offset}})}),
          Json::array({tensorArgument(value)}));
}

void ProgramWriter::addWeight(const std::string& value, const std::string& name,
                              const std::string& file, TracedArchive::Blob contents) {
  const std::string folder = name.empty() ? "constants" : "weights";
  const std::string key = name.empty() ? "constant_" + value : name;
  archive_->add("data/" + folder + "/" + file, contents);
  payloads_[folder][key] = {
      {"path_name", file}, {"use_pickle", false}, {"tensor_meta", graph_["tensor_values"][value]}};
  graph_["inputs"].push_back(tensorArgument(value));
  const Json arg = {{"name", value}};
  if (name.empty()) {
    inputSpecs_.push_back({{"tensor_constant", {{"arg", arg}, {"tensor_constant_name", key}}}});
  } else {
    inputSpecs_.push_back({{"parameter", {{"arg", arg}, {"parameter_name", key}}}});
  }
}

/// Each run gets a vector of its own, of which the tensors are views.
void ProgramWriter::addFreshStorage(const FoundStorage& storage, const std::string& file) {
  const size_t before = nodes_.size();
  const FoundStorage::Tensor& first = storage.tensors.at(0);
  const Geometry flat{
      first.geometry.dtype, {static_cast<int64_t>(storage.bytes / first.elementBytes)}, {1}};
  const std::string base = addTensor(flat);
  if (storage.contents) {
    const std::string constant = addTensor(flat);
    addWeight(constant, "", file, *storage.contents);
    addNode("aten.clone.default", Json::array({named("self", tensorArgument(constant))}),
            Json::array({tensorArgument(base)}));
  } else {
    addNode("aten.zeros.default",
            Json::array({named("size", {{"as_ints", flat.sizes}}),
                         named("dtype", {{"as_scalar_type", flat.dtype}})}),
            Json::array({tensorArgument(base)}));
  }
  for (const FoundStorage::Tensor& tensor : storage.tensors)
    addView(tensor.value, base, tensor.geometry);
  prologue_ += nodes_.size() - before;
}

void ProgramWriter::addStorage(const FoundStorage& storage) {
  const std::string file = "tensor_" + std::to_string(names_++);
  const bool isState = storage.isWritten && storage.outlives;
  if (!isState && (storage.isWritten || !storage.contents)) return addFreshStorage(storage, file);
  const TracedArchive::Blob contents =
      storage.contents ? *storage.contents : archive_->keep(std::vector<std::byte>(storage.bytes));
  for (const FoundStorage::Tensor& tensor : storage.tensors) {
    addWeight(tensor.value, tensor.name, file, contents);
  }
}

Json ProgramWriter::leafSpec() {
  return {{"type", nullptr}, {"context", nullptr}, {"children_spec", Json::array()}};
}

Json ProgramWriter::treeSpec(const std::string& type, const Json& keys, Json children) {
  return {{"type", "builtins." + type},
          {"context", textOf(keys)},
          {"children_spec", std::move(children)}};
}

std::shared_ptr<const TracedArchive> ProgramWriter::finish(const Json& outputs, const Json& tree,
                                                           const std::string& torchVersion,
                                                           const CallStack& root) {
  const std::vector<std::string> traces = describeCallStacks(stacks_, root);
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (!traces[i].empty()) nodes_[i]["metadata"]["stack_trace"] = traces[i];
  }
  std::rotate(nodes_.begin(), nodes_.end() - static_cast<ptrdiff_t>(prologue_), nodes_.end());
  graph_["nodes"] = std::move(nodes_);
  graph_["outputs"] = outputs;
  Json outputSpecs = Json::array();
  for (const Json& output : outputs) outputSpecs.push_back({{"user_output", {{"arg", output}}}});

  const Json arguments =
      treeSpec("tuple", nullptr, std::vector<Json>(inputNames_.size(), leafSpec()));
  const Json call = treeSpec(
      "tuple", nullptr, Json::array({arguments, treeSpec("dict", Json::array(), Json::array())}));
  const Json convention = {{"in_spec", textOf(Json::array({1, call}))},
                           {"out_spec", textOf(Json::array({1, tree}))},
                           {"forward_arg_names", inputNames_}};
  const Json module = {{"graph", std::move(graph_)},
                       {"signature", {{"input_specs", inputSpecs_}, {"output_specs", outputSpecs}}},
                       {"module_call_graph", Json::array({{{"signature", convention}}})}};
  archive_->add("archive_format", "pt2");
  archive_->add("models/model.json", textOf({{"schema_version", {{"major", 8}, {"minor", 0}}},
                                             {"torch_version", torchVersion},
                                             {"range_constraints", Json::object()},
                                             {"guards_code", Json::array()},
                                             {"graph_module", module}}));
  for (const auto& [folder, config] : payloads_) {
    archive_->add("data/" + folder + "/model_" + folder + "_config.json",
                  textOf({{"config", config}}));
  }
  return archive_;
}

}  // namespace aotc::exporter
