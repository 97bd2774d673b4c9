// The shapes of inputs that the user did not give.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "loader/runtime/signature.h"

namespace aotc::diagnostics {

using Sizes = std::vector<int64_t>;

/// A shape for each port. Those in `chosen` have their ports' ranks, and are kept. Any other size
/// follows from the symbols that they fix, and otherwise from the example. Throws UserError if the
/// chosen ones contradict each other.
std::vector<Sizes> completeShapes(std::span<const loader::Port> ports,
                                  const std::vector<std::optional<Sizes>>& chosen);

/// The value of each expression, such as "2*s0", in a call with inputs of these shapes. One that
/// they leave open, as they do a size that depends on data, stays as it is.
std::vector<std::string> evaluateSizes(std::vector<std::string> expressions,
                                       std::span<const loader::Port> ports,
                                       const std::vector<Sizes>& shapes);

}  // namespace aotc::diagnostics
