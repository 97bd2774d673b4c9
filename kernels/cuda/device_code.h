// All of a library's code for the GPU, and the host's code that launches it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/cuda/assembler.h"
#include "kernels/cuda/record.h"

namespace aotc::kernels::cuda {

/// Its functions are called in the order declared.
class DeviceCode {
 public:
  /// Defines, on the host, `name(call, operands..., symbols...)`, which enqueues a kernel.
  using LauncherMaker = std::function<void(Module&, const std::string& name)>;

  explicit DeviceCode(const Assembler& assembler) : assembler_(assembler) { add(copyKernel()); }

  /// One for each of the schedule's kernels, whose names get this prefix unless an earlier schedule
  /// had them. Keeps a reference to it.
  std::vector<LauncherMaker> add(const std::string& prefix, const Schedule& schedule);

  /// Kernels are compiled in modules, each of which any thread may take.
  size_t moduleCount() const { return modules_.size(); }
  void define(size_t module, Module& into) const;
  void setPtx(size_t module, std::string ptx) { modules_[module].ptx = std::move(ptx); }

  /// Likewise each pair of a module and an architecture.
  size_t cubinCount() const { return modules_.size() * assembler_.architectures().size(); }
  void assemble(size_t cubin);

  std::string ptx() const;
  /// What ptxas said of each kernel.
  std::string report() const;
  /// Makes the `aotc_abi_cuda_code`.
  Val emitRecord(Code& code) const;

 private:
  struct DeviceModule {
    std::vector<size_t> kernels;
    std::string ptx;
    /// By architecture.
    std::vector<Assembler::Output> assembled;
  };

  /// Returns its number.
  int64_t add(DeviceKernel kernel);

  const Assembler& assembler_;
  /// By the identity of the kernel, and whether it writes late.
  std::map<ir::Hash, LauncherMaker> launchers_;
  std::vector<DeviceKernel> kernels_;
  std::vector<DeviceModule> modules_;
  /// The module that small kernels are being added to.
  std::optional<size_t> open_;
};

}  // namespace aotc::kernels::cuda
