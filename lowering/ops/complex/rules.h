// Which operators take complex tensors, and how.
#pragma once

#include "lowering/ops/table.h"

namespace aotc::lowering {

/// Declares those that exist only for complex numbers.
void addComplexOperators(OperatorTable& ops);

/// Whether `lowerComplex` can run the operator's lowering.
bool hasComplexRule(const Operator& op);
/// Whether it has to, even for a call that takes and gives only real tensors.
bool needsComplexRule(const Operator& op);

struct ComplexUse {
  bool takesComplex;
  bool givesComplex;
};

/// For an operator that has a rule.
Results lowerByComplexRule(const Operator& op, const Call& call, const ComplexUse& use);

}  // namespace aotc::lowering
