#pragma once

#include <aotc/artifact.h>

#include <chrono>
#include <map>
#include <string>

#include "triton_backend/config.h"
#include "triton_backend/request.h"

namespace aotc::triton {

/// The sessions of one instance. The server sends all of a sequence to the same one, in order.
class Sequences {
 public:
  Sequences(CompiledArtifact artifact, SequenceLimits limits)
      : artifact_(std::move(artifact)), limits_(limits) {}

  /// A fresh session if the sequence starts or has no key. If it ends, the session is not kept.
  Session sessionFor(const Request::Sequence& sequence);

 private:
  using Clock = std::chrono::steady_clock;

  struct Open {
    Session session;
    Clock::time_point lastUse;
  };

  void dropAbandoned();

  CompiledArtifact artifact_;
  SequenceLimits limits_;
  std::map<std::string, Open> open_;
};

}  // namespace aotc::triton
