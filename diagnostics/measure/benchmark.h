// What `bench` and `profile` share: a model that is called again and again on the same inputs.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "diagnostics/call_inputs.h"
#include "diagnostics/json.h"
#include "loader/runtime/session.h"

namespace aotc::diagnostics {

using Clock = std::chrono::steady_clock;

inline double millisecondsOf(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

/// Tells a caller when to stop: after a number of calls if there is one, or else after a time.
class Budget {
 public:
  /// The clock starts now.
  explicit Budget(const BenchmarkOptions& options, double fraction = 1);
  /// Always true the first time.
  bool allowsAnother();

 private:
  int64_t calls_;
  Clock::time_point end_;
  int64_t made_ = 0;
};

class Benchmark {
 public:
  /// Loads the artifact, gathers the inputs and makes the first call. Throws if any of that fails.
  explicit Benchmark(const BenchmarkOptions& options);

  const loader::Model& model() const { return *model_; }
  const loader::Entry& entry() const { return *entry_; }
  Clock::duration loadTime() const { return loadTime_; }
  Clock::duration firstCallTime() const { return firstCallTime_; }

  /// The start of a report: the entry, the device, the target, the threads and the inputs.
  Json describe() const;

  /// One thread's calls, in a session of its own. It must not outlive the benchmark.
  class Caller {
   public:
    explicit Caller(const Benchmark& benchmark);

    struct Span {
      Clock::time_point begin;
      Clock::duration length;
    };
    /// Every call starts from the same state and inputs. Restoring them is not in its span.
    Span call(loader::LaunchObserver* observer = nullptr, bool warms = false);
    /// Spends a tenth of the options' budget.
    void warmUp(const BenchmarkOptions& options);

   private:
    const Benchmark& benchmark_;
    loader::Session session_;
    std::vector<aotc_argument> arguments_;
    /// Of the inputs that the model writes, or for a GPU of all.
    std::vector<std::unique_ptr<aotc_buffer>> copies_;
    std::vector<aotc_buffer*> outputs_;
  };

 private:
  void makeFirstCall();

  std::shared_ptr<loader::Model> model_;
  const loader::Entry* entry_ = nullptr;
  std::vector<CallInput> inputs_;
  Clock::duration loadTime_{};
  Clock::duration firstCallTime_{};
};

}  // namespace aotc::diagnostics
