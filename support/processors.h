// What this machine's processors offer to this process.
#pragma once

#include <pthread.h>

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

namespace aotc::support {

/// The calling thread's affinity mask, and the places of an OpenMP runtime that has bound its
/// threads. Under OMP_PROC_BIND that runtime narrows the first thread to one place as it loads,
/// and its places are all that remains of the mask that the process was given.
std::vector<int> usableProcessors();

/// Lets the thread run on these processors, if the system allows it.
void allowProcessors(pthread_t thread, std::span<const int> processors);

/// The physical cores among the usable processors, or the cgroup's CPU quota if that is less.
int usableCores();

/// The tightest CPU quota of this process's cgroups and their ancestors, rounded up to whole
/// cores. `root` is where /proc and /sys are found.
std::optional<int> cgroupCoreLimit(const std::filesystem::path& root = "/");

}  // namespace aotc::support
