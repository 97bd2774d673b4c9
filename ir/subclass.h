// Weights that are tensor subclasses, such as torchao's, which only an imported graph has. Tracing
// has already turned their methods into operators on the plain tensors that they hold. Each of
// those is a weight of its own, named by its path: "fc.weight.qdata".
#pragma once

#include <string_view>

namespace aotc::ir {

/// Gives the subclass. It takes its `type`, and lists of the `paths` and `tensors` within it.
inline constexpr std::string_view kMakeSubclass = "export.make_subclass.default";
/// Torch's operator, which gives the `attr` of a `src_subclass_tensor`.
inline constexpr std::string_view kAccessSubclass = "export.access_subclass_inner_tensor.default";

}  // namespace aotc::ir
