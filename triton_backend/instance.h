#pragma once

#include <aotc/artifact.h>

#include <span>
#include <vector>

#include "triton_backend/api.h"
#include "triton_backend/memory.h"
#include "triton_backend/model.h"
#include "triton_backend/request.h"
#include "triton_backend/sequences.h"

namespace aotc::triton {

/// Turns requests into calls of a model. The server uses it from one thread at a time.
class Instance {
 public:
  Instance(TRITONBACKEND_ModelInstance* handle, Model& model);

  /// Answers and releases every request, or throws before it has touched any.
  void execute(std::span<TRITONBACKEND_Request* const> handles);

 private:
  /// Requests that share a call.
  using Batch = std::span<Request* const>;

  void serveInSequence(Request& request);
  void serve(Batch batch) noexcept;
  void serveAlone(Request& request, const Session& session);
  void serveTogether(Batch batch);
  std::vector<Tensor> joinInputs(Batch batch);
  void reportCall(int64_t rows, const Times& times) const;

  TRITONBACKEND_ModelInstance* handle_;
  const Model& model_;
  const Signature& signature_;
  CompiledArtifact artifact_;
  Device device_;
  Sequences sequences_;
  std::vector<InputBuffer> buffers_;
};

}  // namespace aotc::triton
