// A convolution in many groups, each with too few outputs to fill a panel.
#pragma once

#include "lowering/direct.h"

namespace aotc::lowering {

bool hasNarrowGroups(const Convolution& c);

/// The sums, as loops with vectors across the groups.
ElementFn convolveAcrossGroups(const Convolution& c);

}  // namespace aotc::lowering
