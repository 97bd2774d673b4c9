#pragma once

#include <aotc/artifact.h>

#include <chrono>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "triton_backend/api.h"
#include "triton_backend/signature.h"

namespace aotc::triton {

/// What a config.pbtxt asks of this backend.
struct Settings {
  std::filesystem::path artifact;
  std::filesystem::path weights;
  std::string entry;
  int threads = 0;
  /// The user's word on whether requests may share a call.
  std::optional<bool> independentRows;
  /// That of the first instance, unless the choice is left to the artifact.
  std::optional<Device> device;
};

/// When the server gives up on a sequence, and how many it lets an instance have at once.
struct SequenceLimits {
  std::chrono::microseconds idle{};
  size_t count = 0;
};

/// A model's configuration, as the server holds it.
class Config {
 public:
  explicit Config(TRITONBACKEND_Model* model);
  ~Config();

  /// Throws for a parameter with a bad value.
  Settings settings() const;

  /// Fills in the inputs, outputs, batch size and scheduler that it lacks, if the server allows
  /// that. Then it throws unless the configuration fits the signature.
  void complete(const Signature& signature, bool joinsRequests);

  /// 0 if the server sees no batch dimension.
  int64_t maxBatchSize() const;
  SequenceLimits sequenceLimits() const;

 private:
  TRITONBACKEND_Model* model_;
  std::unique_ptr<nlohmann::json> json_;
};

}  // namespace aotc::triton
