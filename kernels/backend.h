// All that generating a library has to know of a device. What the code for an element has to know
// is in its `Target`.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/codegen/module.h"
#include "kernels/generate.h"

namespace aotc::kernels {

/// One module to compile, on any thread.
struct Job {
  Target target;
  std::function<void(Module&)> define;
  bool optimizes = true;
  /// If it is set, it gets the output, which is then no object file of the library.
  std::function<void(std::string)> take;
  /// The output, if it is known already.
  std::string_view prebuilt;
};

/// Defines, on the host, `name(call, operands..., symbols...)`, which runs or enqueues a kernel.
using LauncherMaker = std::function<void(Module&, const std::string& name)>;

/// The kernels of one library for one device. Its functions are called in the order declared, and
/// those that do nothing by default are for a device with code and memory of its own.
class Backend {
 public:
  virtual ~Backend() = default;

  /// A launcher for each of the function's kernels. Appends the jobs that define those which it has
  /// not seen before. Keeps a reference to the function.
  virtual std::vector<LauncherMaker> plan(const Function& function, std::vector<Job>& jobs) = 0;

  /// Emits, on the host, what brings one element from the device, and gives its new address. That
  /// may fail the call.
  virtual std::optional<Val> fetch(const Val& /*call*/, const Val& /*element*/) const {
    return std::nullopt;
  }

  /// How many steps there are once the jobs are done. Any thread may take each.
  virtual size_t assemblyCount() const { return 0; }
  virtual void assemble(size_t /*step*/) {}

  /// Tells an observer of the code, at the stages that follow LLVM's.
  virtual void show(const lowering::StageObserver& /*observe*/) const {}

  /// Makes what `aotc_abi_model` points to for the device.
  virtual std::optional<Val> emitRecord(Code& /*code*/) const { return std::nullopt; }
};

std::unique_ptr<Backend> makeBackend(const Device& device);

/// The name of a part of a function's code, which no other function's has.
std::string symbolOf(const Function& function, const std::string& part = "run");

}  // namespace aotc::kernels
