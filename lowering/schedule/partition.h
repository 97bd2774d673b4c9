#pragma once

#include <vector>

#include "lowering/lower.h"

namespace aotc::lowering {

/// Parts what follows from the weights alone from what each call has to do, lays out the block of
/// weights between the two, and schedules them. Their arenas are left unplanned. A tensor that
/// several entries need in the same form is stored once, by the first. Takes their graphs.
std::vector<Lowered> partition(std::vector<EntryGraph>& entries);

}  // namespace aotc::lowering
