#pragma once

#include "lowering/schedule/schedule.h"
#include "packager/provenance.pb.h"

namespace aotc::packager {

/// Says which of the schedule's launches only copy, how much and why. `provenance` lists them all.
void markCopies(const lowering::Schedule& schedule, format::Provenance& provenance);

}  // namespace aotc::packager
