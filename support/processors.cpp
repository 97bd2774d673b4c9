#include "support/processors.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <set>
#include <string>

#include "support/error.h"
#include "support/fork.h"

namespace aotc::support {
namespace {

namespace fs = std::filesystem;

/// 8,192 processors, the kernel's limit.
using Mask = std::array<cpu_set_t, 8>;

/// Only one that is loaded can have bound a thread. A wheel's copy may have a hash in its name.
std::vector<std::string> loadedOpenMpRuntimes() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* found) {
        const std::string name = fs::path(object->dlpi_name).filename();
        for (const char* start : {"libgomp.", "libgomp-", "libomp.", "libomp-", "libiomp5"}) {
          if (name.starts_with(start))
            static_cast<std::vector<std::string>*>(found)->emplace_back(object->dlpi_name);
        }
        return 0;
      },
      &paths);
  return paths;
}

/// The processors of the places of the OpenMP runtime in `library`.
void addOpenMpPlaces(void* library, Mask& mask) {
  const auto countPlaces = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  const auto sizeOf = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
  if (countPlaces == nullptr || sizeOf == nullptr || list == nullptr) return;
  for (int place = 0; place < countPlaces(); ++place) {
    std::vector<int> processors(sizeOf(place));
    list(place, processors.data());
    for (const int processor : processors) CPU_SET_S(processor, sizeof(Mask), mask.data());
  }
}

/// Two threads on one core share its multiply-add units, so the second gains nothing.
int affinityCores() {
  std::set<std::string> cores;
  for (const int cpu : usableProcessors()) {
    std::string siblings = std::to_string(cpu);
    std::ifstream(concat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >>
        siblings;
    cores.insert(siblings);
  }
  return std::max(1, static_cast<int>(cores.size()));
}

/// "max" in version 2 and -1 in version 1 mean that there is no quota.
std::optional<int> quotaOf(const fs::path& group, bool unified) {
  int64_t quota = 0;
  int64_t period = 0;
  if (unified) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT32_MAX));
}

}  // namespace

std::optional<int> cgroupCoreLimit(const fs::path& root) {
  std::optional<int> limit;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool unified = controllers.empty();
    if (!unified && concat(",", controllers, ",").find(",cpu,") == std::string::npos) continue;
    const fs::path mount = root / "sys/fs/cgroup" / controllers;
    // A container may see only the end of the path, mounted as the root.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      const std::optional<int> quota = quotaOf(mount / group, unified);
      if (quota && (!limit || *quota < *limit)) limit = quota;
      if (group.empty()) break;
    }
  }
  return limit;
}

std::vector<int> usableProcessors() {
  Mask mask{};
  sched_getaffinity(0, sizeof(Mask), mask.data());
  const auto noFork = holdOffForks();
  // Python loads it with a local scope, so its symbols are found only through its handle.
  for (const std::string& path : loadedOpenMpRuntimes()) {
    if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      addOpenMpPlaces(library, mask);
      dlclose(library);
    }
  }
  std::vector<int> processors;
  for (int cpu = 0; cpu < static_cast<int>(sizeof(Mask)) * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(Mask), mask.data())) processors.push_back(cpu);
  }
  return processors;
}

void allowProcessors(pthread_t thread, std::span<const int> processors) {
  Mask mask{};
  for (const int processor : processors) CPU_SET_S(processor, sizeof(Mask), mask.data());
  pthread_setaffinity_np(thread, sizeof(Mask), mask.data());
}

int usableCores() {
  const int cores = affinityCores();
  return std::min(cores, cgroupCoreLimit().value_or(cores));
}

}  // namespace aotc::support
