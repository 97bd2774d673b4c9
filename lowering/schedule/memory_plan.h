#pragma once

#include "lowering/schedule/schedule.h"

namespace aotc::lowering {

/// Takes the larger buffers out of the arena, so that each is asked of the host at its first use
/// and given back after its last. Memory then follows what is alive, and not the peak of the whole
/// call.
void allocateEachBuffer(Schedule& schedule);

/// Places the arena's buffers, and sets its size. Buffers alive together never overlap, at any
/// sizes. Equal schedules yield equal plans.
void planMemory(Schedule& schedule);

/// Replays the steps, apart from the analyses that made them. Throws InternalError if a step, or
/// the caller at the end, would find anything but the tensor that it expects, or if a step writes
/// to the weights or to an input that has no update.
void verifyMemory(const Schedule& schedule);

}  // namespace aotc::lowering
