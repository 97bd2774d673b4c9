#include "kernels/generate.h"

#include <fmt/format.h>
#include <malloc.h>

#include <map>
#include <mutex>

#include "kernels/backend.h"
#include "kernels/host/host.h"
#include "support/thread_pool.h"

namespace aotc::kernels {
namespace {

class Generator {
 public:
  Generator(const std::vector<Function>& functions, const Observer& observer)
      : functions_(functions), observer_(observer) {
    for (const Function& function : functions) {
      std::unique_ptr<Backend>& backend = backends_[function.device.kind];
      if (!backend) backend = makeBackend(function.device);
      planHost(function, *backend, backend->plan(function, jobs_));
    }
  }

  std::vector<std::string> run() {
    total_ = jobs_.size();
    for (const auto& [kind, backend] : backends_) total_ += backend->assemblyCount();
    std::vector<std::string> outputs(jobs_.size());
    std::vector<std::string> texts(jobs_.size());
    inParallel(jobs_.size(), [&](size_t i) { outputs[i] = compile(jobs_[i], &texts[i]); });
    if (observer_.text)
      observer_.text("code", "ll", [&] { return fmt::format("{}", fmt::join(texts, "\n")); });
    std::vector<std::string> objects;
    for (size_t i = 0; i < jobs_.size(); ++i) {
      jobs_[i].take ? jobs_[i].take(std::move(outputs[i]))
                    : objects.push_back(std::move(outputs[i]));
    }
    for (const auto& [kind, backend] : backends_) assemble(*backend);
    objects.push_back(compile(queryJob(), nullptr));
    return objects;
  }

 private:
  /// The host function and the launchers are long, and spend no time of their own.
  void planHost(const Function& function, const Backend& backend,
                const std::vector<LauncherMaker>& launchers) {
    const auto define = [launchers, &function, &backend](Module& module) {
      for (size_t i = 0; i < launchers.size(); ++i)
        launchers[i](module, launcherOf(function, function.schedule->kernels[i]));
      defineHostFunction(module, function, backend);
    };
    jobs_.push_back({function.target, define, false});
  }

  /// Code that cannot be assembled is shown too, since that is when it is wanted most.
  void assemble(Backend& backend) {
    const auto show = [&] {
      if (observer_.text) backend.show(observer_.text);
    };
    try {
      inParallel(backend.assemblyCount(), [&](size_t i) { backend.assemble(i); });
    } catch (...) {
      show();
      throw;
    }
    show();
  }

  Job queryJob() const {
    const auto define = [this](Module& module) {
      std::vector<std::string> symbols;
      for (const Function& function : functions_) symbols.push_back(symbolOf(function));
      defineQuery(module, symbols, [&](Code& code) {
        for (const auto& [kind, backend] : backends_) {
          if (const std::optional<Val> record = backend->emitRecord(code)) return *record;
        }
        return code.null();
      });
    };
    return {baselineOf(functions_.at(0).target), define, false};
  }

  /// `text` gets the LLVM IR, if anyone is watching.
  std::string compile(const Job& job, std::string* text) const {
    const bool isWatched = observer_.text && text != nullptr;
    if (!job.prebuilt.empty() && !isWatched) return std::string(job.prebuilt);
    // The host functions of a large graph take most of the memory, so they take turns.
    std::unique_lock turn(hostTurn_, std::defer_lock);
    if (!job.optimizes) {
      turn.lock();
      malloc_trim(0);  // This thread's heap cannot use what the others have freed.
    }
    Module module(job.target);
    job.define(module);
    if (job.optimizes) module.optimize();
    if (isWatched) *text = module.text();
    return module.compile();
  }

  void inParallel(size_t count, const std::function<void(size_t)>& body) {
    std::vector<std::exception_ptr> failures(count);
    std::mutex mutex;
    support::ThreadPool::shared()->forEach(static_cast<int64_t>(count), [&](int64_t i) {
      try {
        body(i);
        const std::scoped_lock lock(mutex);
        if (observer_.progress) observer_.progress(++done_, total_);
      } catch (...) {
        failures[i] = std::current_exception();
      }
    });
    for (const std::exception_ptr& failure : failures) {
      if (failure) std::rethrow_exception(failure);
    }
  }

  const std::vector<Function>& functions_;
  const Observer& observer_;
  std::map<lowering::Device, std::unique_ptr<Backend>> backends_;
  std::vector<Job> jobs_;
  mutable std::mutex hostTurn_;
  size_t done_ = 0;
  size_t total_ = 0;
};

}  // namespace

std::vector<std::string> generate(const std::vector<Function>& functions,
                                  const Observer& observer) {
  return Generator(functions, observer).run();
}

}  // namespace aotc::kernels
