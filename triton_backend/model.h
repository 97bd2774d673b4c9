#pragma once

#include <aotc/artifact.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "triton_backend/api.h"
#include "triton_backend/config.h"
#include "triton_backend/signature.h"

namespace aotc::triton {

/// One version of a model: what its instances share.
class Model {
 public:
  /// Loads the artifact, and completes the configuration.
  explicit Model(TRITONBACKEND_Model* handle);

  /// It is loaded once for each device. The artifact's first build serves where none is asked for,
  /// and where it has none for the device: the server picks GPUs without knowing the model.
  CompiledArtifact artifactOn(std::optional<Device> device);

  const Signature& signature() const { return signature_; }
  /// The server takes the first dimension for a batch's.
  bool isBatched() const { return isBatched_; }
  /// Requests may share a call.
  bool joinsRequests() const { return joinsRequests_; }
  SequenceLimits sequenceLimits() const { return sequenceLimits_; }

 private:
  Model(TRITONBACKEND_Model* handle, Config&& config);

  CompiledArtifact load(std::optional<Device> device);
  std::string whyRequestsRunAlone();

  /// Starts each line of the log.
  std::string label_;
  Settings settings_;
  std::mutex mutex_;
  /// By the type and id of the device that was asked for, or by zeros.
  std::map<std::pair<int32_t, int32_t>, CompiledArtifact> artifacts_;
  Signature signature_;
  bool isBatched_ = false;
  bool joinsRequests_ = false;
  SequenceLimits sequenceLimits_;
};

}  // namespace aotc::triton
