// Narrows a divergence down to a node. A launch may do the work of several, whose values are never
// stored, so this goes by what else is known of them.
#pragma once

#include "diagnostics/options.h"
#include "diagnostics/verify/check.h"
#include "diagnostics/verify/divergence.h"

namespace aotc::diagnostics::verify {

/// Fills in the check's nodes and reason. `result` is the key of the result that differs, if one
/// does.
void locateFault(Check& check, const Divergence& divergence, const std::string& result,
                 const Subject& subject, Eager& eager, const Archive& archive,
                 const ModelOptions& options);

/// The archive's values that the result of this key may be. With no key, all of them.
std::vector<ir::Value> valuesOfResult(const Archive& archive, const std::string& result);

/// The positions of the nodes that make `ends` from the `known` values, the inputs and the weights.
std::set<size_t> nodesBetween(const Archive& archive, const std::set<ir::Value>& known,
                              const std::vector<ir::Value>& ends);

/// Keeps the order within both parts, and returns how many it chose.
size_t moveToFront(std::vector<Suspect>& nodes, const std::function<bool(const Suspect&)>& chooses);

/// What only gives elements other indices is the least likely to be at fault.
void putViewsLast(std::vector<Suspect>& nodes);

/// Moves to the front those whose operators can make a NaN from finite numbers, and counts them.
size_t rankForNan(std::vector<Suspect>& nodes);

}  // namespace aotc::diagnostics::verify
