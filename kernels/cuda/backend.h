// All of a library's code for the GPU, and the host's code that launches it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/assembler.h"
#include "kernels/cuda/record.h"

namespace aotc::kernels::cuda {

/// Kernels are gathered in modules of PTX, and ptxas assembles each for each architecture.
class CudaBackend final : public Backend {
 public:
  /// Throws UserError if there is no ptxas.
  explicit CudaBackend(std::vector<int> architectures) : assembler_(std::move(architectures)) {
    add(copyKernel());
  }

  std::vector<LauncherMaker> plan(const Function& function, std::vector<Job>& jobs) override;
  std::optional<Val> fetch(const Val& call, const Val& element) const override;
  size_t assemblyCount() const override {
    return modules_.size() * assembler_.architectures().size();
  }
  void assemble(size_t step) override;
  void show(const lowering::StageObserver& observe) const override;
  /// The `aotc_abi_cuda_code`.
  std::optional<Val> emitRecord(Code& code) const override;

 private:
  struct DeviceModule {
    std::vector<size_t> kernels;
    std::string ptx;
    /// By architecture.
    std::vector<Assembler::Output> assembled;
  };

  LauncherMaker planKernel(const std::string& name, const Kernel& kernel, bool isLateWriter);
  /// Returns its number.
  int64_t add(DeviceKernel kernel);
  Job jobFor(size_t module);

  Assembler assembler_;
  /// By the identity of the kernel, and whether it writes late.
  std::map<ir::Hash, LauncherMaker> launchers_;
  std::vector<DeviceKernel> kernels_;
  std::vector<DeviceModule> modules_;
  size_t modulesWithJobs_ = 0;
  /// The module that small kernels are being added to.
  std::optional<size_t> open_;
};

}  // namespace aotc::kernels::cuda
