#pragma once

#include <memory>
#include <string>
#include <vector>

#include "support/compiler_error.h"

namespace aotc::lowering {

/// The uses of an operator that cannot be compiled for one reason.
struct Refusal {
  std::string op;
  /// Empty if the table lacks the operator.
  std::string reason;
  /// Each source line once.
  std::vector<std::string> sources;
};

/// Thrown by decomposition. Its message has the same list, shortened.
class Refused : public UserError {
 public:
  Refused(const std::string& message, std::vector<Refusal> refusals)
      : UserError("{}", message),
        refusals_(std::make_shared<const std::vector<Refusal>>(std::move(refusals))) {}

  const std::vector<Refusal>& refusals() const { return *refusals_; }

 private:
  /// Shared, since copying an exception must not throw.
  std::shared_ptr<const std::vector<Refusal>> refusals_;
};

}  // namespace aotc::lowering
