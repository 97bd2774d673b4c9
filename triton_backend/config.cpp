#include "triton_backend/config.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "triton_backend/dtypes.h"
#include "triton_backend/errors.h"

namespace aotc::triton {
namespace {

using Json = nlohmann::json;
using Message = std::unique_ptr<TRITONSERVER_Message, decltype(&TRITONSERVER_MessageDelete)>;

constexpr uint32_t kConfigVersion = 1;
constexpr int64_t kDefaultMaxBatchSize = 256;
constexpr int kDefaultSequences = 64;
constexpr std::chrono::microseconds kDefaultIdle = std::chrono::minutes(1);

[[noreturn]] void refuse(const std::string& why) {
  throw Error(AOTC_BAD_INPUT, "config.pbtxt: " + why);
}

Json parse(TRITONSERVER_Message* message) {
  const char* text = nullptr;
  size_t bytes = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &bytes));
  return Json::parse(text, text + bytes);
}

Json configOf(TRITONBACKEND_Model* model) {
  TRITONSERVER_Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(model, kConfigVersion, &message));
  return parse(Message(message, TRITONSERVER_MessageDelete).get());
}

void setConfig(TRITONBACKEND_Model* model, const Json& config) {
  const std::string text = config.dump();
  TRITONSERVER_Message* message = nullptr;
  check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  const Message owned(message, TRITONSERVER_MessageDelete);
  check(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, message));
}

int countOf(const std::string& name, const std::string& text) {
  int count = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0) {
    refuse("'" + name + "' must be a whole number, not '" + text + "'");
  }
  return count;
}

int64_t defaultMaxBatchSize(TRITONBACKEND_Model* model) {
  TRITONBACKEND_Backend* backend = nullptr;
  TRITONSERVER_Message* message = nullptr;
  check(TRITONBACKEND_ModelBackend(model, &backend));
  check(TRITONBACKEND_BackendConfig(backend, &message));
  // The server says 4 when nobody has chosen, and would then refuse any request of five rows.
  const std::string flag = "default-max-batch-size";
  const std::string given = parse(message).value("cmdline", Json::object()).value(flag, "4");
  return given == "4" ? kDefaultMaxBatchSize : countOf(flag, given);
}

std::string dataTypeOf(const Port& port) { return "TYPE_" + tritonName(port.dtype); }

/// Without the batch dimension, if there is one. Triton has no size of 0, so that is left open too.
Shape dimsOf(const Port& port, bool isBatched) {
  Shape dims;
  for (size_t d = isBatched ? 1 : 0; d < port.minShape.size(); ++d) {
    const bool isFixed = port.minShape[d] == port.maxShape[d] && port.minShape[d] != 0;
    dims.push_back(isFixed ? port.minShape[d] : -1);
  }
  return dims;
}

/// As the backend will see the tensor.
Shape declaredDims(const Json& declared) {
  return declared.contains("reshape") ? declared["reshape"].at("shape") : declared.at("dims");
}

const Port& portOf(const Json& declared, const std::string& role, const std::vector<Port>& ports) {
  const std::string name = declared.at("name");
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return *found;
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "'" : ", '") + port.name + "'";
  refuse("the model has no " + role + " '" + name + "'; it has " + names);
}

bool declares(const Json& list, const Port& port) {
  return std::ranges::any_of(list, [&](const Json& item) { return item.at("name") == port.name; });
}

/// A `max_batch_size` of 0 looks like none, but dims that have all of a port's dimensions show it.
bool declaresWholeShape(const Json& list, const std::string& role, const std::vector<Port>& ports) {
  return std::ranges::any_of(list, [&](const Json& declared) {
    return !declared.at("dims").empty() &&
           declaredDims(declared).size() == portOf(declared, role, ports).minShape.size();
  });
}

void completePort(Json& declared, const Port& port, bool isBatched) {
  if (declared.value("data_type", "TYPE_INVALID") == "TYPE_INVALID") {
    declared["data_type"] = dataTypeOf(port);
  }
  if (!declared["dims"].empty()) return;
  const Shape dims = dimsOf(port, isBatched);
  // Triton's tensors need a dimension besides the batch's.
  declared["dims"] = dims.empty() ? Shape{1} : dims;
  if (dims.empty() && isBatched) declared["reshape"]["shape"] = Json::array();
}

void checkPort(const Json& declared, const std::string& role, const Port& port, bool isBatched) {
  const std::string subject = role + " '" + port.name + "' must have ";
  if (declared.at("data_type") != dataTypeOf(port)) {
    refuse(subject + "the data_type " + dataTypeOf(port));
  }
  const Shape dims = port.minShape.empty() ? Shape{1} : dimsOf(port, isBatched);
  const auto fits = [](int64_t a, int64_t b) { return a == b || a == -1 || b == -1; };
  if (!std::ranges::equal(declaredDims(declared), dims, fits)) {
    refuse(subject + (dims.empty() ? "the dims [1], and a reshape to the shape []"
                                   : "the dims " + Json(dims).dump()));
  }
}

void completePorts(Json& config, const Signature& signature, bool isBatched) {
  Json& inputs = config.at("input");
  for (const Port& port : signature.inputs) {
    if (declares(inputs, port)) continue;
    // The server would end a batch at the first request of other sizes. An instance sorts them.
    const bool isRagged = isBatched && std::ranges::count(dimsOf(port, true), -1) != 0;
    inputs.push_back({{"name", port.name}, {"allow_ragged_batch", isRagged}});
  }
  // A list of some outputs hides the rest.
  Json& outputs = config.at("output");
  if (outputs.empty()) {
    for (const Port& port : signature.outputs) outputs.push_back({{"name", port.name}});
  }
  for (Json& input : inputs)
    completePort(input, portOf(input, "input", signature.inputs), isBatched);
  for (Json& output : outputs) {
    completePort(output, portOf(output, "output", signature.outputs), isBatched);
  }
}

void completeScheduler(Json& config, const Signature& signature, bool joinsRequests) {
  if (config.contains("dynamic_batching") || config.contains("sequence_batching")) return;
  if (signature.hasState()) {
    Json& sequences = config["sequence_batching"];
    sequences["max_sequence_idle_microseconds"] = kDefaultIdle.count();
    sequences["oldest"]["max_candidate_sequences"] = kDefaultSequences;
  } else if (joinsRequests && config.at("max_batch_size") > 1) {
    config["dynamic_batching"] = Json::object();
  }
}

void checkBatchSize(int64_t size, const Signature& signature) {
  if (size == 0) return;
  if (const std::string why = signature.whyNoBatchDimension(); !why.empty()) {
    refuse("max_batch_size must be 0, since " + why);
  }
  if (size > signature.mostRows()) {
    refuse("max_batch_size must be at most " + std::to_string(signature.mostRows()) +
           ", which is the limit that the model was exported with");
  }
}

void checkAgainst(const Json& config, const Signature& signature, bool isBatched) {
  for (const Json& input : config.at("input")) {
    checkPort(input, "input", portOf(input, "input", signature.inputs), isBatched);
  }
  for (const Json& output : config.at("output")) {
    checkPort(output, "output", portOf(output, "output", signature.outputs), isBatched);
  }
  for (const Port& port : signature.inputs) {
    if (!declares(config.at("input"), port)) refuse("input '" + port.name + "' is missing");
  }
  if (signature.hasState() && !config.contains("sequence_batching")) {
    refuse("the model has state, so it needs sequence_batching to keep its clients apart");
  }
  if (config.value("model_transaction_policy", Json::object()).value("decoupled", false)) {
    refuse("the model cannot be decoupled, since each request has one response");
  }
}

}  // namespace

Config::Config(TRITONBACKEND_Model* model)
    : model_(model), json_(std::make_unique<Json>(configOf(model))) {}

Config::~Config() = default;

Settings Config::settings() const {
  TRITONBACKEND_ArtifactType type{};
  const char* repository = nullptr;
  uint64_t version = 0;
  check(TRITONBACKEND_ModelRepository(model_, &type, &repository));
  check(TRITONBACKEND_ModelVersion(model_, &version));
  const auto folder = std::filesystem::path(repository) / std::to_string(version);
  const std::string file = json_->value("default_model_filename", "");
  Settings settings{.artifact = folder / (file.empty() ? "model.so" : file)};

  for (const auto& [name, parameter] : json_->at("parameters").items()) {
    const std::string value = parameter.at("string_value");
    if (name == "entry") {
      settings.entry = value;
    } else if (name == "weights") {
      settings.weights = folder / value;
    } else if (name == "threads") {
      settings.threads = countOf(name, value);
    } else if (name == "independent_rows") {
      if (value != "true" && value != "false") {
        refuse("'" + name + "' must be true or false, not '" + value + "'");
      }
      settings.independentRows = value == "true";
    } else if (!name.starts_with("TRITON_")) {
      // Not an error, since clients can read parameters too.
      log(TRITONSERVER_LOG_WARN, "aotc ignores the parameter '" + name + "' of model " +
                                     json_->at("name").dump() +
                                     "; its own are entry, weights, threads and independent_rows");
    }
  }

  const Json& group = json_->at("instance_group").at(0);
  if (group.at("kind") == "KIND_CPU") settings.device = Device::cpu();
  if (group.at("kind") == "KIND_GPU") settings.device = Device::cuda(group.at("gpus").at(0));
  return settings;
}

void Config::complete(const Signature& signature, bool joinsRequests) {
  Json& config = *json_;
  checkBatchSize(maxBatchSize(), signature);
  bool mayComplete = false;
  check(TRITONBACKEND_ModelAutoCompleteConfig(model_, &mayComplete));
  if (mayComplete) {
    if (joinsRequests && maxBatchSize() == 0 &&
        !declaresWholeShape(config.at("input"), "input", signature.inputs) &&
        !declaresWholeShape(config.at("output"), "output", signature.outputs)) {
      config["max_batch_size"] = std::min(signature.mostRows(), defaultMaxBatchSize(model_));
    }
    completePorts(config, signature, maxBatchSize() != 0);
    completeScheduler(config, signature, joinsRequests);
    setConfig(model_, config);
    config = configOf(model_);
  }
  checkAgainst(config, signature, maxBatchSize() != 0);
}

int64_t Config::maxBatchSize() const { return json_->at("max_batch_size"); }

SequenceLimits Config::sequenceLimits() const {
  if (!json_->contains("sequence_batching")) return {};
  const Json& sequences = json_->at("sequence_batching");
  const int64_t idle = sequences.at("max_sequence_idle_microseconds");
  int64_t count = maxBatchSize();
  if (sequences.contains("oldest")) count = sequences["oldest"].at("max_candidate_sequences");
  return {std::chrono::microseconds(idle), static_cast<size_t>(std::max<int64_t>(count, 1))};
}

}  // namespace aotc::triton
