// What `aotc verify` found.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diagnostics/verify/error_sums.h"
#include "packager/provenance.pb.h"

namespace aotc::diagnostics::verify {

/// A node of the exported graph. Its module and source may be empty.
struct Suspect {
  Suspect(const format::Provenance& provenance, size_t position);

  std::string name;
  std::string op;
  std::string module;
  std::string source;
};

/// How far an output or a written input is from eager's.
struct Accuracy {
  std::string key;
  /// Its port's.
  std::string name;
  ErrorSums error;
  /// The call with the greatest relative error, and that error.
  std::string worstCall;
  double worstError = 0;
};

/// What the nodes between some stored values and the next add to the error of a result.
struct Contribution {
  struct Layer {
    std::string module;
    std::string precision;
  };

  /// The likeliest cause comes first. There is at least one.
  std::vector<Suspect> nodes;
  std::vector<Layer> layers;
  /// How far they move the result, as a relative error.
  double error = 0;
  /// The shares of all contributions add up to 1.
  double share = 0;
};

struct Check {
  enum class Status : uint8_t {
    Passed,
    /// Nobody asked for it, and it does not apply.
    Skipped,
    Failed,
    NotRun,
  };

  std::string name;
  std::string entry;
  Status status = Status::Passed;
  std::string message;
  /// Where the fault, or else the first NaN, may lie. The likeliest comes first.
  std::vector<Suspect> nodes;
  /// Why those.
  std::string reason;
  std::vector<Accuracy> results;
  /// The largest first.
  std::vector<Contribution> contributions;
  /// The result and the call that those are of.
  std::string contributionsTo;

  bool fails() const { return status == Status::Failed || status == Status::NotRun; }
};

}  // namespace aotc::diagnostics::verify
