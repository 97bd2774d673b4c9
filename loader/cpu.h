// What this machine's processors offer to this process.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace aotc::loader {

/// The physical cores in the affinity mask, or the cgroup's CPU quota if that is less.
int usableCores();

/// The tightest CPU quota of this process's cgroups and their ancestors, rounded up to whole
/// cores. `root` is where /proc and /sys are found.
std::optional<int> cgroupCoreLimit(const std::filesystem::path& root = "/");

/// Whether code for a target such as "x86-64-v3" runs here. False for an unknown name.
bool canRun(std::string_view target);

/// The best target that runs here.
std::string_view hostTarget();

}  // namespace aotc::loader
