// A temporary build of the model, which runs on this machine's processor.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "diagnostics/calibrate/calls.h"
#include "lowering/quantize/calibration.h"
#include "packager/bundle.h"
#include "packager/provenance.pb.h"
#include "support/scratch_directory.h"

namespace aotc::diagnostics::calibrate {

/// Row-major: a call's outputs, and then the inputs that it wrote to.
using Results = std::vector<Tensor>;

/// What the model gives when nothing is rounded.
struct Reference {
  Call call;
  Results results;
};

class Trial {
 public:
  /// `options` are those of the artifact that is wanted. Throws UserError.
  Trial(packager::Bundle bundle, const packager::CompileOptions& options,
        const lowering::Calibration& calibration);

  const CompiledArtifact& model() const { return model_; }
  /// For each entry point.
  const std::vector<std::vector<format::Layer>>& layers() const { return layers_; }

  struct Outcome {
    Results results;
    /// Only if the purpose is to observe.
    std::optional<Tensor> statistics;
  };
  /// In a fresh session. `switches` are for a build that compares. Throws UserError if the model
  /// refuses the call.
  Outcome run(const Call& call, const std::vector<uint8_t>& switches = {}) const;

 private:
  lowering::Calibration::Purpose purpose_;
  support::ScratchDirectory scratch_;
  CompiledArtifact model_;
  std::vector<std::vector<format::Layer>> layers_;
};

}  // namespace aotc::diagnostics::calibrate
