// The options that shape a model's code, checked and with their defaults filled in.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/generate.h"
#include "lowering/options.h"
#include "packager/compile.h"

namespace aotc::packager {

struct Settings {
  /// For options that name one device. Throws UserError.
  explicit Settings(const CompileOptions& options);

  /// Processors, best first and all of one family. With a GPU there is one, its host's.
  std::vector<std::string> targets;
  lowering::Options lowering;
  kernels::Device device;
  /// As `kernels::toolchainOf` gives it.
  std::string toolchain;
  bool sourceInfo;
  /// As the metadata records them. They determine the above, but for the toolchain.
  std::map<std::string, std::string> recorded;
};

/// One for each of the options' devices, in order. Throws UserError.
std::vector<Settings> settingsFor(const CompileOptions& options);

}  // namespace aotc::packager
