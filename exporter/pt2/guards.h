// The conditions on its inputs under which a traced graph is valid.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "exporter/pt2/pytree.h"
#include "exporter/pt2/scalar.h"
#include "ir/graph.h"

namespace aotc::exporter {

/// What a guard can ask about one leaf of the arguments. A baked-in None or string has neither.
struct GuardInput {
  std::string name;
  std::optional<ir::Tensor> tensor;
  std::optional<Scalar> scalar;
};

struct Guard {
  ir::Sym condition;
  /// The condition in the inputs' names, such as "mask.size(1) == ids.size(1)".
  std::string message;
};

/// Reads one entry of `guards_code`. `arguments` comes from `bindArguments`, and there is one of
/// `inputs` for each of its leaves. Throws UserError if any of the code is not understood.
Guard readGuard(std::string_view code, const Tree& arguments,
                const std::vector<GuardInput>& inputs);

/// The guard that `size` lies in `range`.
Guard rangeGuard(const ir::Sym& size, ir::Interval range, const std::vector<GuardInput>& inputs);

}  // namespace aotc::exporter
