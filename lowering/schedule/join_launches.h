#pragma once

#include "lowering/schedule/schedule.h"

namespace aotc::lowering {

/// Whether it is an input or state, which a call that has failed must leave alone.
inline bool outlastsCall(const Buffer& buffer) {
  return buffer.kind == Buffer::Kind::Input || buffer.kind == Buffer::Kind::State;
}

/// Makes one launch of nearby loops that need nothing from each other, such as those that
/// rotate a layer's queries and store its keys and values. It comes before memory is planned.
void joinLaunches(Schedule& schedule);

}  // namespace aotc::lowering
