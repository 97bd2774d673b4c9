#include "kernels/generate.h"

#include <fmt/format.h>

#include <mutex>

#include "kernels/cpu/microkernel.h"
#include "kernels/cpu/work.h"
#include "kernels/host.h"
#include "loader/thread_pool.h"

namespace aotc::kernels {
namespace {

/// One object file.
struct Job {
  Target target;
  std::function<void(Module&)> define;
  bool optimizes = true;
};

std::string symbolOf(const Function& function, const std::string& part = "run") {
  return fmt::format("{}.{}.{}", function.name, part, function.target.name);
}

std::vector<Job> planJobs(const std::vector<Function>& functions) {
  std::vector<Job> jobs;
  std::vector<std::string> symbols;
  std::set<std::pair<std::string_view, std::pair<int, DType>>> microkernels;
  for (const Function& function : functions) {
    const Target& target = function.target;
    const auto launcherOf = [&function](const Kernel& kernel) {
      return symbolOf(function, "launch_" + kernel.name);
    };
    std::vector<Work> works;
    for (const Kernel& kernel : function.schedule->kernels) {
      const Work work = planWork(kernel, target);
      for (const std::pair<int, DType>& panel : work.microkernels) {
        if (!microkernels.emplace(target.name, panel).second) continue;
        jobs.push_back({target, [=](Module& module) {
                          defineMicrokernel(module, panel.first, panel.second, target);
                        }});
      }
      jobs.push_back({target, [=, &function, &kernel](Module& module) {
                        defineTask(module, symbolOf(function, kernel.name), kernel, work);
                      }});
      works.push_back(work);
    }
    symbols.push_back(symbolOf(function));
    // The host function and the launchers are long, and spend no time of their own.
    jobs.push_back({target,
                    [=, &function](Module& module) {
                      for (size_t i = 0; i < works.size(); ++i) {
                        const Kernel& kernel = function.schedule->kernels[i];
                        defineLauncher(module, launcherOf(kernel), symbolOf(function, kernel.name),
                                       kernel, works[i]);
                      }
                      defineHostFunction(module, symbolOf(function), *function.schedule, launcherOf,
                                         function.isObservable, false);
                    },
                    false});
  }
  jobs.push_back({baselineOf(functions.at(0).target),
                  [symbols](Module& module) { defineQuery(module, symbols, {}); }, false});
  return jobs;
}

}  // namespace

std::vector<std::string> generate(const std::vector<Function>& functions,
                                  const Observer& observer) {
  const std::vector<Job> jobs = planJobs(functions);
  std::vector<std::string> objects(jobs.size());
  std::vector<std::string> texts(jobs.size());
  std::vector<std::exception_ptr> failures(jobs.size());
  std::mutex mutex;
  size_t done = 0;
  loader::ThreadPool::shared()->forEach(std::ssize(jobs), [&](int64_t i) {
    try {
      Module module(jobs[i].target);
      jobs[i].define(module);
      if (jobs[i].optimizes) module.optimize();
      if (observer.text) texts[i] = module.text();
      objects[i] = module.compile();
      const std::scoped_lock lock(mutex);
      if (observer.progress) observer.progress(++done, jobs.size());
    } catch (...) {
      failures[i] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  if (observer.text) observer.text(fmt::format("{}", fmt::join(texts, "\n")));
  return objects;
}

}  // namespace aotc::kernels
