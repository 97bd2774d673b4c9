#include "tests/cuda/emulator/state.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string_view>
#include <utility>

#include "tests/cuda/emulator/control.h"
#include "tests/cuda/emulator/driver/context.h"

namespace emulator {
namespace {

uint64_t draws = 0;

std::string& lastViolation() {
  static auto& last = *new std::string;
  return last;
}

std::string& launches() {
  static auto& lines = *new std::string;
  return lines;
}

std::string formatted(const char* format, va_list arguments) {
  char buffer[1024];
  std::vsnprintf(buffer, sizeof buffer, format, arguments);
  return buffer;
}

int64_t& field(Settings& of, std::string_view wanted) {
#define EMULATOR_SETTING(name, value) \
  if (wanted == #name) return of.name;
#define EMULATOR_COUNTER(name, value) \
  if (wanted == #name) return counters.name;
  EMULATOR_SETTINGS(EMULATOR_SETTING)
  EMULATOR_COUNTERS(EMULATOR_COUNTER)
  std::fprintf(stderr, "emulated CUDA: no setting or counter is named '%s'\n",
               std::string(wanted).c_str());
  std::abort();
}

Settings fromEnvironment() {
  Settings result;
  const char* variable = std::getenv("EMULATED_CUDA");
  std::istringstream items(variable ? variable : "");
  for (std::string name, value; getline(items, name, '=') && getline(items, value, ',');) {
    field(result, name) = std::stoll(value);
  }
  return result;
}

const Settings initial = fromEnvironment();

}  // namespace

Settings settings = initial;
Counters counters;
std::recursive_mutex lock;

std::string text(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string result = formatted(format, arguments);
  va_end(arguments);
  return result;
}

void fail(int code) { throw Failure{code, {}}; }

void violate(int code, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string violation = formatted(format, arguments);
  va_end(arguments);
  throw Failure{code, std::move(violation)};
}

void report(const char* where, const Failure& failure) {
  if (failure.violation.empty()) return;
  ++counters.violations;
  lastViolation() = text("%s: %s (error %d)", where, failure.violation.c_str(), failure.code);
  if (!settings.quiet) std::fprintf(stderr, "emulated CUDA: %s\n", lastViolation().c_str());
}

void recordLaunch(const std::string& json) { launches() += json + '\n'; }

uint64_t randomNumber() {
  uint64_t x = (++draws + (static_cast<uint64_t>(settings.seed) << 40)) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

extern "C" {

void emulated_cuda_set(const char* name, int64_t value) {
  const std::lock_guard guard(lock);
  int64_t& target = field(settings, name);
  target = value;
  if (&target == &settings.seed) draws = 0;
}

int64_t emulated_cuda_get(const char* name) {
  const std::lock_guard guard(lock);
  return field(settings, name);
}

void emulated_cuda_reset() {
  const std::lock_guard guard(lock);
  settings = initial;
  draws = 0;
  for (Context& context : contexts) context.error = CUDA_SUCCESS;
}

const char* emulated_cuda_last_violation() {
  const std::lock_guard guard(lock);
  thread_local std::string copy;
  copy = lastViolation();
  return copy.c_str();
}

const char* emulated_cuda_take_launches() {
  const std::lock_guard guard(lock);
  thread_local std::string copy;
  copy = std::exchange(launches(), {});
  return copy.c_str();
}

}  // extern "C"
}  // namespace emulator
