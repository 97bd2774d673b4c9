// Readies attention for the CPU's kernel.
#pragma once

#include "lowering/dataflow.h"
#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Appends the node, or what takes its place.
void selectAttention(Builder& builder, Node node, const Dataflow& flow);

}  // namespace aotc::lowering
