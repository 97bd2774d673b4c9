// What all of the emulator shares. One lock covers everything: each entry point holds it, and work
// is done by the thread that waits for it.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#define EMULATOR_SETTINGS(X)          \
  X(capability, 130)                  \
  X(driver_version, 13000)            \
  X(devices, 2)                       \
  X(init_error, 0)                    \
  X(multiprocessors, 4)               \
  X(memory_limit, (int64_t{1} << 34)) \
  X(fail_allocation, 0)               \
  X(cublaslt_declines, 0)             \
  X(cudnn_declines, 0)                \
  X(lossy_relus, 1)                   \
  X(fastest_algorithm, 0)             \
  X(faulty_algorithm, -1)             \
  X(library_microseconds, 1000)       \
  X(library_patch, 0)                 \
  X(seed, 1)                          \
  X(metering, 0)                      \
  X(sampled_blocks, 0)                \
  X(polls, 3)                         \
  X(free_waits, 1)                    \
  X(rejects_images, 0)                \
  X(run_cubins, 0)                    \
  X(quiet, 0)                         \
  X(cufft_declines, 0)

#define EMULATOR_COUNTERS(X)  \
  X(live_allocations, 0)      \
  X(live_bytes, 0)            \
  X(live_host_allocations, 0) \
  X(live_modules, 0)          \
  X(live_streams, 0)          \
  X(live_events, 0)           \
  X(live_graphs, 0)           \
  X(live_graph_execs, 0)      \
  X(live_handles, 0)          \
  X(live_descriptors, 0)      \
  X(live_contexts, 0)         \
  X(pending_work, 0)          \
  X(allocations, 0)           \
  X(host_allocations, 0)      \
  X(modules_loaded, 0)        \
  X(cubins_loaded, 0)         \
  X(synchronizations, 0)      \
  X(copies, 0)                \
  X(memsets, 0)               \
  X(kernel_launches, 0)       \
  X(kernels_run, 0)           \
  X(captures, 0)              \
  X(graph_instantiations, 0)  \
  X(graph_updates, 0)         \
  X(graph_launches, 0)        \
  X(matmuls, 0)               \
  X(convolutions, 0)          \
  X(attentions, 0)            \
  X(compilations, 0)          \
  X(last_algorithm, 0)        \
  X(library_nanoseconds, 0)   \
  X(heuristic_queries, 0)     \
  X(instructions, 0)          \
  X(violations, 0)            \
  X(transforms, 0)            \
  X(transform_plans, 0)

namespace emulator {

/// control.h describes these.
#define EMULATOR_FIELD(name, value) int64_t name = value;
struct Settings {
  EMULATOR_SETTINGS(EMULATOR_FIELD)
};
struct Counters {
  EMULATOR_COUNTERS(EMULATOR_FIELD)
};
#undef EMULATOR_FIELD

extern Settings settings;
extern Counters counters;
extern std::recursive_mutex lock;

/// Unwinds to the entry point, which returns `code`.
struct Failure {
  int code;
  /// The rule that the caller broke. Empty for failures that are nobody's fault.
  std::string violation;
};

[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);
[[noreturn]] void fail(int code);
[[noreturn, gnu::format(printf, 2, 3)]] void violate(int code, const char* format, ...);

inline void require(bool holds, int code, const char* violation) {
  if (!holds) violate(code, "%s", violation);
}

/// Counts and prints a violation.
void report(const char* where, const Failure& failure);

/// Runs the body of an entry point.
template <class Status, class Body>
Status entry(const Body& body, const char* name) {
  const std::lock_guard guard(lock);
  try {
    body();
    return Status{};
  } catch (const Failure& failure) {
    report(name, failure);
    return static_cast<Status>(failure.code);
  }
}

/// Keeps a JSON object for `emulated_cuda_take_launches`.
void recordLaunch(const std::string& json);

/// The same sequence follows each setting of the seed.
uint64_t randomNumber();

}  // namespace emulator
