// One build of an artifact: a shard, lowered for a device.
#pragma once

#include <string>
#include <vector>

#include "lowering/lower.h"
#include "packager/settings.h"
#include "packager/shard.h"

namespace aotc::packager {

struct Build {
  const Shard* shard;
  const Settings* settings;
  uint32_t rank;
};

/// An entry point, or one of its variants.
struct Routine {
  const Source* source;
  bool isSpecialization;
  /// Of its function. No other routine of the artifact has it.
  std::string name;
  lowering::Lowered lowered;
};

/// For each build, its entry points in order, each followed by its variants. Throws UserError.
std::vector<std::vector<Routine>> lowerBuilds(const std::vector<Build>& builds,
                                              const lowering::StageObserver& observe);

/// Lists the state of all the routines, and makes their schedules number it that way. Throws
/// UserError if it cannot be shared as the bundle says.
void describeState(std::vector<Routine>& routines, format::Metadata& metadata);

}  // namespace aotc::packager
