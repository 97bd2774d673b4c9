#include "kernels/generate.h"

#include <fmt/format.h>
#include <malloc.h>

#include <map>
#include <mutex>

#include "kernels/cpu/microkernel.h"
#include "kernels/cpu/work.h"
#include "kernels/cuda/device_code.h"
#include "kernels/host.h"
#include "kernels/identity.h"
#include "loader/thread_pool.h"

namespace aotc::kernels {
namespace {

/// One object file.
struct Job {
  Target target;
  std::function<void(Module&)> define;
  bool optimizes = true;
};

using LauncherMaker = cuda::DeviceCode::LauncherMaker;

std::string symbolOf(const Function& function, const std::string& part = "run") {
  return fmt::format("{}.{}.{}", function.name, part, function.target.name);
}

class Generator {
 public:
  Generator(const std::vector<Function>& functions, const Observer& observer,
            const cuda::Assembler* assembler)
      : functions_(functions), observer_(observer) {
    if (assembler != nullptr) gpu_.emplace(*assembler);
    for (const Function& function : functions) {
      planHost(function, function.onGpu ? gpu_.value().add(function.name, *function.schedule)
                                        : planTasks(function));
    }
  }

  std::vector<std::string> run() {
    const size_t modules = gpu_ ? gpu_->moduleCount() : 0;
    total_ = modules + jobs_.size() + (gpu_ ? gpu_->cubinCount() : 0);
    std::vector<std::string> objects(jobs_.size());
    std::vector<std::string> texts(modules + jobs_.size());
    inParallel(texts.size(), [&](size_t i) {
      if (i >= modules) return void(objects[i - modules] = compile(jobs_[i - modules], &texts[i]));
      gpu_->setPtx(
          i, compile({ptxTarget(), [&](Module& module) { gpu_->define(i, module); }}, &texts[i]));
    });
    show("code", "ll", [&] { return fmt::format("{}", fmt::join(texts, "\n")); });
    if (gpu_) {
      show("kernels", "ptx", [&] { return gpu_->ptx(); });
      inParallel(gpu_->cubinCount(), [&](size_t i) { gpu_->assemble(i); });
      show("ptxas", "txt", [&] { return gpu_->report(); });
    }
    objects.push_back(compile(queryJob(), nullptr));
    return objects;
  }

 private:
  std::vector<LauncherMaker> planTasks(const Function& function) {
    const Target& target = function.target;
    std::vector<LauncherMaker> launchers;
    for (const Kernel& kernel : function.schedule->kernels) {
      LauncherMaker& launcher = tasks_[identityOf(kernel).add(target.name)];
      if (launcher) {
        launchers.push_back(launcher);
        continue;
      }
      const Work work = planWork(kernel, target);
      for (const std::pair<int, DType>& panel : work.microkernels) {
        if (!microkernels_.emplace(target.name, panel).second) continue;
        jobs_.push_back({target, [=](Module& module) {
                           defineMicrokernel(module, panel.first, panel.second, target);
                         }});
      }
      const std::string task = symbolOf(function, kernel.name);
      jobs_.push_back(
          {target, [=, &kernel](Module& module) { defineTask(module, task, kernel, work); }});
      launcher = [=, &kernel](Module& module, const std::string& name) {
        defineLauncher(module, name, task, kernel, work);
      };
      launchers.push_back(launcher);
    }
    return launchers;
  }

  /// The host function and the launchers are long, and spend no time of their own.
  void planHost(const Function& function, const std::vector<LauncherMaker>& launchers) {
    const auto define = [launchers, &function](Module& module) {
      const auto launcherOf = [&](const Kernel& kernel) {
        return symbolOf(function, "launch_" + kernel.name);
      };
      for (size_t i = 0; i < launchers.size(); ++i)
        launchers[i](module, launcherOf(function.schedule->kernels[i]));
      defineHostFunction(module, symbolOf(function), *function.schedule, launcherOf,
                         function.isObservable, function.onGpu, function.firstForeignCall);
    };
    jobs_.push_back({function.target, define, false});
  }

  Job queryJob() const {
    const auto define = [this](Module& module) {
      std::vector<std::string> symbols;
      for (const Function& function : functions_) symbols.push_back(symbolOf(function));
      defineQuery(module, symbols,
                  [&](Code& code) { return gpu_ ? gpu_->emitRecord(code) : code.null(); });
    };
    return {baselineOf(functions_.at(0).target), define, false};
  }

  /// `text` gets the LLVM IR, if anyone is watching.
  std::string compile(const Job& job, std::string* text) const {
    // The host functions of a large graph take most of the memory, so they take turns.
    std::unique_lock turn(hostTurn_, std::defer_lock);
    if (!job.optimizes) {
      turn.lock();
      malloc_trim(0);  // This thread's heap cannot use what the others have freed.
    }
    Module module(job.target);
    job.define(module);
    if (job.optimizes) module.optimize();
    if (observer_.text && text != nullptr) *text = module.text();
    return module.compile();
  }

  void inParallel(size_t count, const std::function<void(size_t)>& body) {
    std::vector<std::exception_ptr> failures(count);
    std::mutex mutex;
    loader::ThreadPool::shared()->forEach(static_cast<int64_t>(count), [&](int64_t i) {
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

  void show(std::string_view name, std::string_view extension,
            const std::function<std::string()>& text) const {
    if (observer_.text) observer_.text(name, extension, text);
  }

  const std::vector<Function>& functions_;
  const Observer& observer_;
  std::optional<cuda::DeviceCode> gpu_;
  std::vector<Job> jobs_;
  std::set<std::pair<std::string_view, std::pair<int, DType>>> microkernels_;
  /// By the identity of the kernel, and the target.
  std::map<ir::Hash, LauncherMaker> tasks_;
  mutable std::mutex hostTurn_;
  size_t done_ = 0;
  size_t total_ = 0;
};

}  // namespace

std::vector<std::string> generate(const std::vector<Function>& functions, const Observer& observer,
                                  const cuda::Assembler* assembler) {
  return Generator(functions, observer, assembler).run();
}

}  // namespace aotc::kernels
