#include "triton_backend/model.h"

#include "triton_backend/errors.h"
#include "triton_backend/independence.h"

namespace aotc::triton {
namespace {

std::string labelOf(TRITONBACKEND_Model* model) {
  const char* name = nullptr;
  uint64_t version = 0;
  check(TRITONBACKEND_ModelName(model, &name));
  check(TRITONBACKEND_ModelVersion(model, &version));
  return "model '" + std::string(name) + "' version " + std::to_string(version) + ": ";
}

std::pair<int32_t, int32_t> keyOf(std::optional<Device> device) {
  return device ? std::pair(device->type, device->id) : std::pair(0, 0);
}

}  // namespace

Model::Model(TRITONBACKEND_Model* handle) : Model(handle, Config(handle)) {}

Model::Model(TRITONBACKEND_Model* handle, Config&& config)
    : label_(labelOf(handle)),
      settings_(config.settings()),
      signature_(artifactOn(settings_.device), settings_.entry) {
  if (signature_.hasExternalWeights() && settings_.weights.empty()) {
    throw Error(AOTC_BAD_INPUT,
                "config.pbtxt: the model's weights are external, so the parameter 'weights' must "
                "name a checkpoint");
  }
  const std::string why = whyRequestsRunAlone();
  config.complete(signature_, why.empty());
  isBatched_ = config.maxBatchSize() != 0;
  joinsRequests_ = isBatched_ && why.empty();
  sequenceLimits_ = config.sequenceLimits();
  if (!why.empty()) log(TRITONSERVER_LOG_INFO, label_ + "each request runs alone, since " + why);
}

CompiledArtifact Model::artifactOn(std::optional<Device> device) {
  const std::lock_guard lock(mutex_);
  try {
    return load(device);
  } catch (const Error& error) {
    if (error.code() != AOTC_INCOMPATIBLE || !device) throw;
    const CompiledArtifact first = load(std::nullopt);
    log(TRITONSERVER_LOG_WARN,
        label_ + "an instance runs on another device than its group's, since " + error.what());
    artifacts_.emplace(keyOf(device), first);
    return first;
  }
}

CompiledArtifact Model::load(std::optional<Device> device) {
  for (const auto& [key, artifact] : artifacts_) {
    if (key == keyOf(device) || artifact.info().device == device) return artifact;
  }
  const LoadOptions options{
      .threads = settings_.threads,
      .weights = settings_.weights,
      .log =
          [](void* label, const char* text) {
            log(TRITONSERVER_LOG_WARN, *static_cast<std::string*>(label) + text);
          },
      .logContext = &label_,
      .device = device,
  };
  const auto artifact = CompiledArtifact::load(settings_.artifact, options);
  artifacts_.emplace(keyOf(device), artifact);
  return artifact;
}

std::string Model::whyRequestsRunAlone() {
  if (signature_.hasState()) return "each sequence has a state of its own";
  if (std::string why = signature_.whyNoBatchDimension(); !why.empty()) return why;
  if (settings_.independentRows) {
    return *settings_.independentRows ? "" : "the parameter 'independent_rows' is false";
  }
  const std::string why = whyRowsMayInteract(artifactOn(settings_.device), signature_);
  return why.empty() ? why : why + "; the parameter 'independent_rows' overrules this";
}

}  // namespace aotc::triton
