#pragma once

#include <functional>

#include "lowering/schedule/kernel.h"

namespace aotc::lowering {

/// The kernel, yet to be named and given its symbols, that runs a node of a graph whose layouts are
/// chosen. `operandOf` numbers the tensors from 0 as they come; those that share memory get one
/// number. The first result comes first.
Kernel makeKernel(const Graph& graph, const Node& node,
                  const std::function<Value(Value)>& operandOf);

}  // namespace aotc::lowering
