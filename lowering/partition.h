#pragma once

#include "lowering/lower.h"

namespace aotc::lowering {

/// Parts what follows from the weights alone from what each call has to do, lays out the block of
/// weights between the two, and schedules them. Their arenas are left unplanned.
Lowered partition(Graph graph);

}  // namespace aotc::lowering
