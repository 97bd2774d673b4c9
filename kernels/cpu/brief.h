// Loops that take less time to run unoptimized than to optimize. A network has dozens of them,
// which fold and pack its small weights.
#pragma once

#include <vector>

#include "kernels/backend.h"

namespace aotc::kernels {

/// For each kernel of the function, a launcher if it is such a loop, and otherwise an empty one.
/// It needs no job, since it defines a scalar task beside itself.
std::vector<LauncherMaker> planBriefLoops(const Function& function);

}  // namespace aotc::kernels
