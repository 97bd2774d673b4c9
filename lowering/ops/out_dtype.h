// torch's `out_dtype`, by which PT2E's reference representation writes its integer arithmetic.
#pragma once

#include <functional>
#include <string_view>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

inline constexpr std::string_view kOutDType = "higher_order.out_dtype";

/// The node takes an operator, a dtype, and then that operator's arguments by position. Those are
/// promoted along with the dtype, to which the result is converted. Throws Unsupported.
Tensor lowerOutDType(Builder& builder, const Node& node,
                     const std::function<Tensor(Value)>& operandOf);

}  // namespace aotc::lowering
