// What `aotc verify` found.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

  bool fails() const { return status == Status::Failed || status == Status::NotRun; }
};

}  // namespace aotc::diagnostics::verify
